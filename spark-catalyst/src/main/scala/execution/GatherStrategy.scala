package io.lancet.spark.catalyst
package execution

import io.lancet.spark.scan.LancetScan
import org.apache.spark.sql.catalyst.expressions.{Literal, SubqueryExpression}
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateExpression, Sum}
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.execution.{SparkPlan, SparkStrategy}
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation

import analysis.SearchPlan
import compat.Guard

/** Plans counts or a top-k, with the projections, filters, sort and limit above it, as one driver-side step. */
object GatherStrategy extends SparkStrategy {
  val guard: Guard = Guard("answers without a job")

  override def apply(plan: LogicalPlan): Seq[SparkPlan] = guard(Seq.empty[SparkPlan]) {
    val top = plan match {
      case ReturnAnswer(child) => child
      case other => other
    }
    val gather = scanUnder(top, limited = false).map(scan => LancetGatherExec(top.output, Steps(top, scan)))
    // Spark would first ask for them outside the guard.
    gather.foreach(_.metrics)
    if (gather.isEmpty) lowered(plan).map(planLater).toSeq else gather.toSeq
  }

  /** Spark's top-k makes room for twice its limit at once, so a huge one is cut to the table's rows. */
  private def lowered(plan: LogicalPlan): Option[LogicalPlan] = plan match {
    case ReturnAnswer(child) => lowered(child).map(ReturnAnswer(_))
    case Limit(Literal(limit: Int, _), child) if limit > SearchPlan.MaxTopK =>
      mostRows(child).map(_ max 1L).filter(_ < limit).map(rows => Limit(Literal(rows.toInt), child))
    case _ => None
  }

  private def mostRows(plan: LogicalPlan): Option[Long] = plan match {
    case relation: DataSourceV2ScanRelation =>
      Some(relation.scan).collect { case scan: LancetScan => scan.mostRows }
    case _: Project | _: Filter | _: Sort => mostRows(plan.children.head)
    case _ => None
  }

  private def scanUnder(plan: LogicalPlan, limited: Boolean): Option[LancetScan] = {
    def simple = plan.expressions.forall(expression =>
      expression.deterministic && !expression.exists(_.isInstanceOf[SubqueryExpression])
    )
    plan match {
      case relation: DataSourceV2ScanRelation =>
        Some(relation.scan).collect { case scan: LancetScan if scan.isGathered => scan }
      case _: GlobalLimit | _: LocalLimit => scanUnder(plan.children.head, limited = true)
      case _: Project | _: Offset => scanUnder(plan.children.head, limited).filter(_ => simple)
      case _: Filter => scanUnder(plan.children.head, limited = false).filter(_ => simple)
      // The tie at a top-k's cut can be huge, so it is never sorted whole.
      case sort: Sort =>
        val isFew = limited || sort.child.maxRows.nonEmpty
        scanUnder(sort.child, limited = false).filter(scan => simple && (isFew || scan.mayGatherGroups))
      case sums: Aggregate => groupsUnder(sums.child).filter(scan => simple && addsUpGroups(sums, scan))
      case _ => None
    }
  }

  private def groupsUnder(plan: LogicalPlan): Option[LancetScan] = plan match {
    case relation: DataSourceV2ScanRelation =>
      Some(relation.scan).collect { case scan: LancetScan if scan.mayGatherGroups => scan }
    case Project(list, child) if list.forall(_.deterministic) => groupsUnder(child)
    case _ => None
  }

  /** Whether it is what Spark puts above a pushed count. A gathered group comes once, so its sum is its count. */
  private def addsUpGroups(sums: Aggregate, scan: LancetScan): Boolean =
    sums.groupingExpressions.length == scan.readSchema.length - 1 && sums.aggregateExpressions
      .flatMap(_.collect { case call: AggregateExpression => call })
      .forall(call => call.aggregateFunction.isInstanceOf[Sum] && !call.isDistinct && call.filter.isEmpty)
}
