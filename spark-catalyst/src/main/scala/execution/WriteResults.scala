package io.lancet.spark.catalyst
package execution

import java.util.function.Supplier

import io.lancet.spark.write.Envelope
import org.apache.spark.internal.io.FileCommitProtocol.TaskCommitMessage
import org.apache.spark.sql.connector.write.WriterCommitMessage
import org.apache.spark.sql.execution.datasources.WriteTaskResult

import compat.Guard

/** Spark reads a task's result with a class loader that ADD JAR does not reach, so it goes in Spark's own class. */
final class WriteResults extends Envelope {
  override def seal(written: Array[Byte]): WriterCommitMessage =
    Guard("writes with a jar that was added late")[WriterCommitMessage](new OwnResult(written)) {
      val result = new WriteTaskResult(new TaskCommitMessage(written), null)
      // On the driver it would be too late to find that it cannot be opened.
      open(result)
      result
    }

  /** In local mode a result may be of the executor's copy of `OwnResult`, so no cast names that. */
  override def open(result: WriterCommitMessage): Array[Byte] = result match {
    case own: Supplier[_] => own.get.asInstanceOf[Array[Byte]]
    case sparks => sparks.asInstanceOf[WriteTaskResult].commitMsg.obj.asInstanceOf[Array[Byte]]
  }
}

private final class OwnResult(val get: Array[Byte]) extends WriterCommitMessage with Supplier[Array[Byte]]
