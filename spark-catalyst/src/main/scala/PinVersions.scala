package io.lancet.spark.catalyst

import io.lancet.spark.LancetTable
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation

/** Has all the reads of one table in a plan see one version, so that their row addresses agree. */
object PinVersions {
  private def tableOf(node: LogicalPlan): Option[LancetTable] = (node match {
    case relation: DataSourceV2Relation => Some(relation.table).collect { case table: LancetTable => table }
    case join: SearchJoin => Some(join.table)
    case _ => None
  }).filterNot(_.reference.getHistorical)

  private def identity(table: LancetTable) = table.reference.toBuilder.clearVersion.clearWrittenAt.build

  def apply(plan: LogicalPlan): LogicalPlan = {
    val versions = plan.flatMap(tableOf(_)).groupBy(identity).collect {
      case (key, tables) if tables.length > 1 => key -> tables.head.refreshed()
    }
    if (versions.isEmpty) plan
    else
      plan.transformUp {
        case node if tableOf(node).map(identity).exists(versions.contains) =>
          val table = tableOf(node).get.pinned(versions(identity(tableOf(node).get)))
          Internals.copy(node) { case _: LancetTable => table }
      }
  }
}
