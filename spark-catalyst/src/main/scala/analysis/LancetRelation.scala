package io.lancet.spark.catalyst
package analysis

import io.lancet.spark.LancetTable
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.catalyst.streaming.StreamingRelationV2
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation

import compat.Internals

/** Matches the relation of a Lancet table, also inside DELETE, UPDATE and MERGE. */
object LancetRelation {
  def unapply(plan: LogicalPlan): Option[(DataSourceV2Relation, LancetTable)] = (plan, plan) match {
    case (relation: DataSourceV2Relation, Rows(table)) if !table.info.getChanges => Some((relation, table))
    case _ => None
  }

  /** Also matches a change feed and a stream, whose scans compute nothing. */
  object Rows {
    def unapply(plan: LogicalPlan): Option[LancetTable] = Some(plan)
      .collect {
        case relation: DataSourceV2Relation => Internals.unwrapped(relation.table).head
        case stream: StreamingRelationV2 => stream.table
      }
      .collect { case table: LancetTable => table }
  }
}
