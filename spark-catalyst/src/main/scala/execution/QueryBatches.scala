package io.lancet.spark.catalyst
package execution

import java.nio.ByteBuffer

import scala.collection.mutable.ArrayBuffer

import com.google.protobuf.UnsafeByteOperations.unsafeWrap
import io.lancet.proto.{JoinBatch, JoinPlan}
import org.apache.spark.{HashPartitioner, Partitioner}
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Expression, UnsafeProjection}

/** Cuts a join's queries into batches. */
object QueryBatches {

  /** A batch's id; then an encoded `JoinBatch`, and its queries' rows. */
  type Batch = (Long, Array[Array[Byte]])

  /** The partitions take turns at the batches. */
  final case class Lanes(numPartitions: Int) extends Partitioner {
    override def getPartition(key: Any): Int = {
      val id = key.asInstanceOf[Long]
      (((id >>> 32) + id.toInt) % numPartitions).toInt
    }
  }

  private implicit val byBytes: Ordering[Array[Byte]] = Ordering.by(ByteBuffer.wrap(_: Array[Byte]))

  /** Each batch of a corpus job costs a pass over the table, so `together` fills them from all partitions. */
  def apply(
      queries: RDD[InternalRow],
      fields: Seq[Expression],
      values: Seq[Expression],
      plan: JoinPlan,
      together: Boolean
  ): RDD[Batch] = {
    val (size, most) = (plan.getBatchQueries, plan.getBatchBytes)
    // Each query's values and row, and the length of the first.
    val encoded = queries.mapPartitions { rows =>
      val (row, own) = (UnsafeProjection.create(fields), UnsafeProjection.create(values))
      rows.map { query =>
        val read = own(query).getBytes
        (Array.concat(read, row(query).getBytes), read.length)
      }
    }
    // A task that runs again must cut the same batches. Either the rows are sorted, or a split into one,
    // which drops nothing, tells Spark that their order matters.
    val ordered =
      if (together) encoded.repartitionAndSortWithinPartitions(new HashPartitioner(1))
      else encoded.randomSplit(Array(1.0), 0).head
    val batches = ordered.mapPartitionsWithIndex { (part, asked) =>
      Iterator.from(0).takeWhile(_ => asked.hasNext).map { number =>
        val (batch, rows) = (JoinBatch.newBuilder, ArrayBuffer.empty[Array[Byte]])
        var bytes = 0L
        while (rows.length < size && bytes < most && asked.hasNext) {
          val (both, length) = asked.next()
          batch.addQueries(unsafeWrap(both, 0, length))
          rows += java.util.Arrays.copyOfRange(both, length, both.length)
          bytes += length max rows.last.length
        }
        (part.toLong << 32 | number, (batch.build.toByteArray +: rows).toArray)
      }
    }
    // The shuffle spreads the work evenly, and keeps the queries for the steps that read them twice.
    batches.partitionBy(Lanes(ordered.getNumPartitions max queries.context.defaultParallelism))
  }
}
