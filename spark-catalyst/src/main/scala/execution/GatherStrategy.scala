package io.lancet.spark.catalyst
package execution

import io.lancet.spark.scan.LancetScan
import org.apache.spark.sql.catalyst.expressions.{Literal, RowOrdering, SubqueryExpression}
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.execution.{SparkPlan, SparkStrategy}
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation

import analysis.Found
import compat.Guard
import optimizer.{CountFacets, Counts}

/** Plans counts or a top-k, with the projections, filters, sort and limit above it, as one driver-side step. */
object GatherStrategy extends SparkStrategy {
  val guard: Guard = Guard("answers without a job")

  override def apply(plan: LogicalPlan): Seq[SparkPlan] = guard(Seq.empty[SparkPlan]) {
    val whole = Some(plan).collect { case ReturnAnswer(child) => child }.getOrElse(plan)
    val top = withFacets(whole)
    val gather = scanUnder(top, limited = false).map(scan => LancetGatherExec(top.output, Steps(top, scan)))
    // Spark would first ask for them outside the guard.
    gather.foreach(_.metrics)
    // Adaptive execution finds its stages by the logical nodes, so only the top one may change.
    val counted = Some(top).filter(own => own.isInstanceOf[Aggregate] && (own ne whole))
    if (gather.isEmpty) counted.orElse(lowered(plan)).map(planLater).toSeq else gather.toSeq
  }

  private def withFacets(plan: LogicalPlan): LogicalPlan = plan match {
    case counts: Aggregate => CountFacets(counts).getOrElse(counts)
    case _: GlobalLimit | _: LocalLimit | _: Project | _: Offset | _: Filter | _: Sort =>
      plan.mapChildren(withFacets)
    case _ => plan
  }

  /** Spark's top-k makes room for twice its limit at once, so a huge one is cut to the table's rows. */
  private def lowered(plan: LogicalPlan): Option[LogicalPlan] = plan match {
    case ReturnAnswer(child) => lowered(child).map(ReturnAnswer(_))
    case Limit(Literal(limit: Int, _), child) if limit > Found.MaxTopK =>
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
    def simple = isSimple(plan)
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
      // The first above such a scan adds up its counts.
      case sums: Aggregate =>
        groupsUnder(sums.child).filter(_ => simple && RowOrdering.isOrderable(sums.groupingExpressions))
      case _ => None
    }
  }

  private def groupsUnder(plan: LogicalPlan): Option[LancetScan] = plan match {
    case relation: DataSourceV2ScanRelation =>
      Some(relation.scan).collect { case scan: LancetScan if scan.mayGatherGroups => scan }
    case _ if Counts.passesRows(plan) && isSimple(plan) => groupsUnder(plan.children.head)
    case _ => None
  }

  private def isSimple(plan: LogicalPlan): Boolean =
    plan.expressions.forall(own => own.deterministic && !own.exists(_.isInstanceOf[SubqueryExpression]))
}
