package io.lancet.spark.catalyst
package execution

import scala.collection.mutable.ArrayBuffer

import com.google.protobuf.UnsafeByteOperations.unsafeWrap
import io.lancet.jni.{Call, Messages}
import io.lancet.proto.{ReadBlobs, Request}
import io.lancet.spark.Engine
import io.lancet.spark.scan.ArrowVector
import org.apache.spark.TaskContext
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{SparkPlan, SparkStrategy, UnaryExecNode}
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}
import org.apache.spark.sql.types.{BinaryType, StructType}

import optimizer.FetchBlobs

/** Reads the blobs of some rows at a time, and keeps the rows' order. `request` is an encoded ReadBlobs. */
final case class FetchBlobsExec(output: Seq[Attribute], position: Int, request: Seq[Byte], child: SparkPlan)
    extends UnaryExecNode {
  override lazy val metrics: Map[String, SQLMetric] = Map(
    "bytes read" -> SQLMetrics.createMetric(sparkContext, "bytes read")
  )
  override def outputPartitioning: Partitioning = child.outputPartitioning
  override def outputOrdering: Seq[SortOrder] = child.outputOrdering
  override protected def stringArgs: Iterator[Any] = Iterator(output(position))
  override protected def withNewChildInternal(child: SparkPlan): FetchBlobsExec = copy(child = child)

  override protected def doExecute(): RDD[InternalRow] =
    child
      .execute()
      .mapPartitions(new FetchBlobsExec.Fetch(schema, position, request.toArray, metrics("bytes read")))
}

object FetchBlobsExec {
  object Strategy extends SparkStrategy {
    override def apply(plan: LogicalPlan): Seq[SparkPlan] = Seq(plan).collect {
      case FetchBlobs(column, request, child) =>
        FetchBlobsExec(
          plan.output,
          plan.output.indexWhere(_.exprId == column.exprId),
          request().toByteArray.toSeq,
          planLater(child)
        )
    }
  }

  private final class Fetch(schema: StructType, position: Int, request: Array[Byte], bytesRead: SQLMetric)
      extends (Iterator[InternalRow] => Iterator[InternalRow])
      with Serializable {
    override def apply(rows: Iterator[InternalRow]): Iterator[InternalRow] = {
      val (unsafe, blob, joined) =
        (UnsafeProjection.create(schema), new StructType().add("blob", BinaryType), new JoinedRow)
      val withBlob = UnsafeProjection.create(schema.zipWithIndex.map { case (field, at) =>
        BoundReference(if (at == position) schema.length else at, field.dataType, nullable = true)
      })
      var call: Option[Call] = None
      TaskContext.get().addTaskCompletionListener[Unit](_ => call.foreach(_.close()))
      Iterator.continually(rows.hasNext).takeWhile(identity).flatMap { _ =>
        val (held, read) =
          (ArrayBuffer.empty[UnsafeRow], Messages.decode(ReadBlobs.parser, request).toBuilder)
        var bytes = 0L
        while (held.length < Jobs.FeedRows && bytes < Jobs.FeedBytes && rows.hasNext) {
          held += unsafe(rows.next()).copy()
          bytes += held.last.getSizeInBytes
          read.addReferences(unsafeWrap(Option(held.last.getBinary(position)).getOrElse(Array.empty[Byte])))
        }
        call.foreach(_.close())
        call = Some(Engine.start(Request.newBuilder.setReadBlobs(read)))
        var counted = 0L
        val blobs = Iterator.continually(call.get.next()).flatMap { reply =>
          bytesRead += reply.getMetrics.getBytesRead - counted
          counted = reply.getMetrics.getBytesRead
          val batch = ArrowVector.batch(reply.getBatch, blob)
          Iterator.tabulate(batch.numRows)(batch.getRow)
        }
        held.iterator.map(row => withBlob(joined(row, blobs.next())))
      }
    }
  }
}
