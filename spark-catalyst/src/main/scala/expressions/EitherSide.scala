package io.lancet.spark.catalyst
package expressions

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.Expression
import org.apache.spark.sql.catalyst.expressions.codegen.CodegenFallback
import org.apache.spark.sql.types.DataType

/** One column of a table, from whichever side of a hybrid search found the row. */
final case class EitherSide(children: Seq[Expression]) extends Expression with CodegenFallback {
  override def nullable: Boolean = true
  override def dataType: DataType = children.head.dataType
  override def eval(row: InternalRow): Any = children.iterator.map(_.eval(row)).find(_ != null).orNull

  override protected def withNewChildrenInternal(children: IndexedSeq[Expression]): EitherSide = copy(
    children
  )
}
