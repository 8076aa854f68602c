package io.lancet.spark.catalyst

import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.catalyst.rules.Rule
import org.slf4j.LoggerFactory

/** Vendors change Catalyst's signatures. That turns one feature off, and leaves the session alive. */
final class Guard(feature: String) {
  @volatile private var broken = false

  def apply[T](otherwise: => T)(body: => T): T =
    if (broken) otherwise
    else
      try body
      catch {
        case error: LinkageError =>
          broken = true
          LoggerFactory
            .getLogger(getClass)
            .error(s"Lancet turns off $feature, because this build of Spark differs from Apache's: $error")
          otherwise
      }
}

final case class Guarded(feature: String, rewrite: LogicalPlan => LogicalPlan) extends Rule[LogicalPlan] {
  private val guard = new Guard(feature)

  override val ruleName: String = s"Lancet $feature"

  override def apply(plan: LogicalPlan): LogicalPlan = guard(plan)(rewrite(plan))
}
