package io.lancet.spark.catalyst
package expressions

import io.lancet.spark.CatalogFunction
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.Expression
import org.apache.spark.sql.catalyst.expressions.codegen.CodegenFallback
import org.apache.spark.sql.types.{DataType, FloatType}

/** Only a scan can compute it, so analysis replaces it by a column. */
trait Scanned extends Expression with CodegenFallback {
  override def nullable: Boolean = true
  override def eval(row: InternalRow): Any = throw new IllegalStateException(s"$sql cannot be used here")
}

/** A `_score` that is no column of the node's input. */
final case class Score(table: Option[String]) extends Expression with Scanned {
  override def children: Seq[Expression] = Nil
  override def dataType: DataType = FloatType
  override def sql: String = "_score"
  override protected def withNewChildrenInternal(children: IndexedSeq[Expression]): Score = this
}

final case class Explain(children: Seq[Expression]) extends Expression with Scanned {
  override def prettyName: String = "lance_explain"
  override def dataType: DataType = CatalogFunction.resultOf(prettyName)
  override protected def withNewChildrenInternal(children: IndexedSeq[Expression]): Explain = copy(children)
}
