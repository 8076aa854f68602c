package io.lancet.spark.catalyst
package execution

import scala.util.hashing.MurmurHash3

import io.lancet.proto.Tasks
import io.lancet.spark.Engine
import io.lancet.spark.write.RowFeed
import org.apache.spark.{Partition, SparkContext, SparkEnv, TaskContext}
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.types.StructType

/** Runs the tasks of a native call as a Spark job. */
object Jobs {
  private val DescriptionKey = "spark.job.description"
  val FeedRows: Int = 8192
  val FeedBytes: Int = 4 << 20

  def run(session: SparkSession, tasks: Tasks): Array[Array[Byte]] = {
    val context = session.sparkContext
    val description = context.getLocalProperty(DescriptionKey)
    context.setJobDescription(tasks.getDescription)
    try {
      val all = Array.tabulate(tasks.getTasksCount)(tasks.getTasks)
      if (tasks.hasSource) overRows(session, tasks.getSource, all.head.getRequest.toByteArray)
      else {
        val parts =
          all.zip(locations(all.map(_.getAffinity))).zipWithIndex.map { case ((task, places), index) =>
            TaskPart(index, task.getRequest.toByteArray, places)
          }
        // A named function spares Spark its look at a closure's bytecode.
        val results = new Array[Array[Byte]](parts.length)
        context.runJob(
          new TaskRDD(context, parts),
          new First,
          (index: Int, result: Array[Byte]) => results(index) = result
        )
        results
      }
    } finally context.setJobDescription(description)
  }

  private def overRows(
      session: SparkSession,
      source: Tasks.Source,
      request: Array[Byte]
  ): Array[Array[Byte]] = {
    val typed = session.sessionState.executePlan(SourceRows.addressed(session, source))
    session.sparkContext.runJob(typed.toRdd, new Feed(request, typed.analyzed.schema))
  }

  /** Rendezvous hashing: a key keeps its executor, and so its cache, while others come and go. */
  def locations(affinities: Array[Long]): Array[Array[String]] = {
    val blocks = SparkEnv.get.blockManager
    val wanted = affinities.exists(_ != 0) && !SparkSession.active.sparkContext.isLocal
    val executors =
      if (wanted)
        blocks.master.getPeers(blocks.blockManagerId).map(id => s"executor_${id.host}_${id.executorId}")
      else Nil
    affinities.map { key =>
      if (key == 0 || executors.isEmpty) Array.empty[String]
      else Array(executors.maxBy(MurmurHash3.stringHash(_, key.hashCode)))
    }
  }

  private final case class TaskPart(index: Int, request: Array[Byte], places: Array[String]) extends Partition

  private final class TaskRDD(context: SparkContext, @transient private val parts: Array[TaskPart])
      extends RDD[Array[Byte]](context, Nil) {
    override protected def getPartitions: Array[Partition] = parts.toArray[Partition]

    override protected def getPreferredLocations(part: Partition): Seq[String] =
      part.asInstanceOf[TaskPart].places.toList

    override def compute(part: Partition, task: TaskContext): Iterator[Array[Byte]] = Iterator(
      Engine.runTask(part.asInstanceOf[TaskPart].request)
    )
  }

  private final class First extends ((TaskContext, Iterator[Array[Byte]]) => Array[Byte]) with Serializable {
    override def apply(task: TaskContext, replies: Iterator[Array[Byte]]): Array[Byte] = replies.next()
  }

  private final class Feed(request: Array[Byte], schema: StructType)
      extends ((TaskContext, Iterator[InternalRow]) => Array[Byte])
      with Serializable {
    override def apply(task: TaskContext, rows: Iterator[InternalRow]): Array[Byte] = {
      val feed = new RowFeed(request, schema, FeedRows, FeedBytes)
      try {
        rows.foreach(feed.add(RowFeed.INSERT, 0, _))
        feed.finish().toByteArray
      } finally feed.close()
    }
  }
}
