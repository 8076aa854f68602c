package io.lancet.spark.catalyst
package execution

import io.lancet.proto.JoinPlan
import org.apache.spark.{HashPartitioner, SparkContext}
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection
import org.apache.spark.sql.types.{BinaryType, IntegerType, StructType}

/** Shuffles the messages of a job without queries from each of its stages to the next. */
final class Stages(calls: StepCalls, output: StructType) extends Serializable {

  /** A route, and bytes. */
  private type Message = (Int, Array[Byte])

  def run(context: SparkContext, plan: JoinPlan): RDD[InternalRow] = {
    val (lanes, stages) =
      (new HashPartitioner(plan.getLanes), Seq.tabulate(plan.getStagesCount)(plan.getStages))
    val first = StepCalls.requests(context, plan.getFetch).flatMap(request => sent(calls.start(request)))
    val waiting = stages.init.foldLeft(first) { (messages, stage) =>
      val (request, number) = (stage.getRequest.toByteArray, stage.getNumber)
      messages.partitionBy(lanes).mapPartitions { all =>
        calls.start(request)
        val later = all.filter { case (route, bytes) =>
          route / lanes.numPartitions != number || { calls.feed(bytes); false }
        }
        later ++ sent(calls.feed(Array.empty))
      }
    }
    val request = stages.last.getRequest.toByteArray
    waiting.partitionBy(lanes).mapPartitions { all =>
      calls.start(request)
      all.foreach { case (_, bytes) => calls.feed(bytes) }
      calls.feed(Array.empty).rows(output).map(UnsafeProjection.create(output))
    }
  }

  private def sent(step: StepCalls): Iterator[Message] =
    step
      .rows(new StructType().add("route", IntegerType).add("bytes", BinaryType))
      .map(row => (row.getInt(0), row.getBinary(1)))
}
