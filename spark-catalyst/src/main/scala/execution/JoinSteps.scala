package io.lancet.spark.catalyst
package execution

import java.io.ByteArrayOutputStream

import scala.collection.mutable.ArrayBuffer
import scala.reflect.ClassTag

import com.google.protobuf.UnsafeByteOperations.unsafeWrap
import io.lancet.jni.Call
import io.lancet.proto.{JoinBatch, JoinPlan, Reply}
import io.lancet.spark.Engine
import io.lancet.spark.scan.{ArrowVector, ScanMetric}
import org.apache.spark.{Partition, Partitioner, TaskContext}
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.execution.metric.SQLMetric
import org.apache.spark.sql.types.{IntegerType, StructField, StructType}

/**
 * Sends batches of queries through the steps of a join's plan. It never looks inside a step's bytes.
 * The query's row comes after the `stored` columns of the output.
 */
final class JoinSteps(
    @transient plan: JoinPlan,
    metrics: Map[String, SQLMetric],
    output: StructType,
    stored: Int
) extends Serializable {
  import JoinSteps._

  /** `inputs` are a query's row, and then its values. */
  def run(queries: RDD[InternalRow], inputs: Seq[Expression]): RDD[InternalRow] = {
    val lanes = queries.getNumPartitions max queries.context.defaultParallelism
    // A split into one drops nothing. It tells Spark that rows in another order would give other batches.
    val cut = new Batches(queries, inputs, plan.getBatchQueries).randomSplit(Array(1.0), 0).head
    // The shuffle spreads the work evenly, and keeps the queries for the steps that read them twice.
    val batches = cut.partitionBy(Lanes(1, lanes))
    val ranked = Seq.tabulate(plan.getRoundsCount)(plan.getRounds).foldLeft(batches)(round(lanes))
    val request = queries.context.broadcast(plan.getFetch.toByteArray)
    ranked.mapPartitions(fetch(request.value, _))
  }

  private def start(request: Array[Byte], message: Array[Byte]): Call = {
    val call = Engine.start(request)
    try call.feed(message, message.length)
    catch { case error: Throwable => call.close(); throw error }
    call
  }

  private def record(reply: Reply): Unit =
    ScanMetric.values(reply.getMetrics).foreach(metric => metrics(metric.name).add(metric.value))

  private def answer(request: Array[Byte], message: Array[Byte]): Array[Byte] = {
    val call = start(request, message)
    val reply =
      try call.next()
      finally call.close()
    record(reply)
    reply.getOpaque.toByteArray
  }

  private def round(lanes: Int)(batches: RDD[Record], round: JoinPlan.Round): RDD[Record] = {
    val (parts, gather) = (round.getScatterCount, round.getGather.toByteArray)
    val requests = batches.context.broadcast(Array.tabulate(parts)(round.getScatter(_).toByteArray))
    val each = Lanes(parts, (lanes + parts - 1) / parts)
    val places = Jobs.locations(Array.tabulate(parts)(round.getAffinities))
    val scattered = batches.flatMap { case ((_, id), batch) =>
      Iterator.tabulate(parts)(part => ((part, id), batch.head))
    }
    val shares = new Placed(scattered.partitionBy(each), index => places(index / each.lanes).toList).map {
      case ((part, id), message) => ((0, id), Array(answer(requests.value(part), message)))
    }
    (batches ++ shares).repartitionAndSortWithinPartitions(Lanes(1, lanes)).mapPartitions { records =>
      records.grouped(parts + 1).map { group =>
        val (key, batch) = group.maxBy(_._2.length)
        val joined = new ByteArrayOutputStream
        group.foreach { case (_, piece) => joined.write(piece.head) }
        require(
          group.length == parts + 1 && group.forall(_._1 == key),
          "A batch of queries lost a part of its answer"
        )
        (key, answer(gather, joined.toByteArray) +: batch.tail)
      }
    }
  }

  private def fetch(request: Array[Byte], batches: Iterator[Record]): Iterator[InternalRow] = {
    val fetched = StructType(output.updated(stored, StructField("query", IntegerType)))
    val project = UnsafeProjection.create(output.zipWithIndex.map { case (field, index) =>
      BoundReference(if (index == stored) output.length else index, field.dataType, field.nullable)
    })
    val (query, joined) = (new UnsafeRow(1), new JoinedRow)
    var call: Option[Call] = None
    TaskContext.get.addTaskCompletionListener[Unit](_ => call.foreach(_.close()))
    batches.flatMap { case (_, batch) =>
      call.foreach(_.close())
      call = Some(start(request, batch.head))
      val replies =
        Iterator.continually(call.get.next()).takeWhile(reply => reply.hasBatch || { record(reply); false })
      replies.map(reply => ArrowVector.batch(reply.getBatch, fetched)).flatMap { rows =>
        Iterator.tabulate(rows.numRows) { index =>
          val row = rows.getRow(index)
          val bytes = batch(1 + row.getInt(stored))
          query.pointTo(bytes, bytes.length)
          project(joined(row, query))
        }
      }
    }
  }
}

private object JoinSteps {

  /** A part of the table and a batch's id; then an encoded `JoinBatch`, and its queries' rows. */
  type Record = ((Int, Long), Array[Array[Byte]])

  private val BatchBytes = 8 << 20

  /** Each part of the table has its own run of partitions, which take turns at the batches. */
  final case class Lanes(parts: Int, lanes: Int) extends Partitioner {
    override def numPartitions: Int = parts * lanes

    override def getPartition(key: Any): Int = {
      val (part, id) = key.asInstanceOf[(Int, Long)]
      part * lanes + (((id >>> 32) + id.toInt) % lanes).toInt
    }
  }

  final class Placed[T: ClassTag](rows: RDD[T], @transient private val places: Int => Seq[String])
      extends RDD[T](rows) {
    override protected def getPartitions: Array[Partition] = firstParent[T].partitions
    override protected def getPreferredLocations(part: Partition): Seq[String] = places(part.index)
    override def compute(part: Partition, task: TaskContext): Iterator[T] =
      firstParent[T].iterator(part, task)
  }

  final class Batches(queries: RDD[InternalRow], inputs: Seq[Expression], size: Int)
      extends RDD[Record](queries) {
    override protected def getPartitions: Array[Partition] = firstParent[InternalRow].partitions

    override def compute(part: Partition, task: TaskContext): Iterator[Record] = {
      val (row, values) = (UnsafeProjection.create(inputs.take(1)), UnsafeProjection.create(inputs.tail))
      val asked = firstParent[InternalRow].iterator(part, task)
      Iterator.from(0).takeWhile(_ => asked.hasNext).map { number =>
        val (batch, rows) = (JoinBatch.newBuilder, ArrayBuffer.empty[Array[Byte]])
        var bytes = 0L
        while (rows.length < size && bytes < BatchBytes && asked.hasNext) {
          val query = asked.next()
          batch.addQueries(unsafeWrap(values(query).copy().getBytes))
          rows += row(query).copy().getBytes
          bytes += rows.last.length
        }
        ((0, part.index.toLong << 32 | number), (batch.build.toByteArray +: rows).toArray)
      }
    }
  }
}
