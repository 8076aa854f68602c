package io.lancet.spark.catalyst
package analysis

import io.lancet.spark.LancetTable
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation

import compat.Internals

/** Matches the relation of a Lancet table, also inside DELETE, UPDATE and MERGE. */
object LancetRelation {
  def unapply(plan: LogicalPlan): Option[(DataSourceV2Relation, LancetTable)] = plan match {
    case relation: DataSourceV2Relation =>
      Some(Internals.unwrapped(relation.table)).collect { case table: LancetTable => (relation, table) }
    case _ => None
  }
}
