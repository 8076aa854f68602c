package io.lancet.spark.catalyst
package expressions

import org.apache.spark.sql.catalyst.expressions.{Expression, RuntimeReplaceable, Unevaluable}

/** The value of an expression that has one before any row is read. */
object Constant {
  def unapply(expression: Expression): Option[Any] = {
    val evaluable = expression.transformDown { case replaceable: RuntimeReplaceable =>
      replaceable.replacement
    }
    if (evaluable.foldable && !evaluable.exists(_.isInstanceOf[Unevaluable])) Some(evaluable.eval()) else None
  }
}
