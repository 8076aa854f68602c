package io.lancet.spark.catalyst
package expressions

import com.google.protobuf.UnsafeByteOperations.unsafeWrap
import io.lancet.proto
import org.apache.spark.sql.catalyst.expressions.Expression
import org.apache.spark.sql.catalyst.expressions.codegen.CodegenFallback
import org.apache.spark.sql.catalyst.util.ArrayData
import org.apache.spark.unsafe.types.UTF8String

/** An expression that analyses text as its columns' indexes do. */
trait Analysing extends Expression with CodegenFallback {
  def columns: Seq[Expression]

  /** One for each column. Empty until analysis binds them. */
  def analysers: Seq[String]

  def bound(analysers: Seq[String]): Analysing

  override def nullable: Boolean = true

  protected def requireBound(): Unit = if (analysers.isEmpty) {
    throw new IllegalStateException(
      s"$prettyName cannot be used here: analysis could not tell its column's analyser"
    )
  }

  protected def document(text: Any): proto.MatchRow.Document.Builder = {
    val strings = text match {
      case array: ArrayData =>
        (0 until array.numElements()).filterNot(array.isNullAt).map(array.getUTF8String)
      case other => Option(other.asInstanceOf[UTF8String]).toList
    }
    strings.foldLeft(proto.MatchRow.Document.newBuilder.setIsNull(text == null))((document, string) =>
      document.addStrings(unsafeWrap(string.getBytes))
    )
  }
}
