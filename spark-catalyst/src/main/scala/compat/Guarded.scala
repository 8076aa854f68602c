package io.lancet.spark.catalyst
package compat

import org.apache.spark.sql.catalyst.expressions.Expression
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.catalyst.rules.Rule

/** A rule that is skipped once it is off, except that a plan with an expression that needs it is refused. */
final case class Guarded(
    feature: String,
    rewrite: LogicalPlan => LogicalPlan,
    isNeededBy: Expression => Boolean = _ => false
) extends Rule[LogicalPlan] {
  private val guard = Guard(feature)

  override val ruleName: String = s"Lancet $feature"

  override def apply(plan: LogicalPlan): LogicalPlan = {
    def needed = plan.exists(_.expressions.exists(_.exists(isNeededBy)))
    guard(if (needed) guard.refuse() else plan)(rewrite(plan))
  }
}
