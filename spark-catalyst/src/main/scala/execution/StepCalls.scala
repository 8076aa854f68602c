package io.lancet.spark.catalyst
package execution

import io.lancet.jni.Call
import io.lancet.proto.{JoinPlan, Reply}
import io.lancet.spark.Engine
import io.lancet.spark.scan.{ArrowVector, ScanMetric}
import org.apache.spark.{SparkContext, TaskContext}
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.execution.metric.SQLMetric
import org.apache.spark.sql.types.StructType

/** Runs the steps of a join's plan in a task, one at a time. It never looks inside a step's bytes. */
final class StepCalls(metrics: Map[String, SQLMetric]) extends Serializable {
  @transient private var running: Call = _

  /** Ends the step before, and frees its last batch. */
  def start(request: Array[Byte]): StepCalls = {
    if (running == null) TaskContext.get.addTaskCompletionListener[Unit](_ => running.close())
    else running.close()
    running = Engine.start(request)
    this
  }

  def feed(message: Array[Byte]): StepCalls = {
    running.feed(message, message.length)
    this
  }

  def reply(): Reply = {
    val reply = running.next()
    if (!reply.hasBatch) ScanMetric.values(reply.getMetrics).foreach(own => metrics(own.name).add(own.value))
    reply
  }

  def rows(schema: StructType): Iterator[InternalRow] =
    Iterator.continually(reply()).takeWhile(_.hasBatch).flatMap { reply =>
      val batch = ArrowVector.batch(reply.getBatch, schema)
      Iterator.tabulate(batch.numRows)(batch.getRow)
    }
}

object StepCalls {

  /** A partition for each request, near the executor that it wants. */
  def requests(context: SparkContext, scatter: JoinPlan.Scatter): RDD[Array[Byte]] = {
    val places = Jobs.locations(Array.tabulate(scatter.getAffinitiesCount)(scatter.getAffinities))
    val all = places.zipWithIndex.map { case (own, part) =>
      (scatter.getRequests(part).toByteArray, own.toList)
    }
    if (all.isEmpty) context.emptyRDD else context.makeRDD[Array[Byte]](all.toList)
  }
}
