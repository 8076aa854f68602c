package io.lancet.spark.catalyst
package analysis

import io.lancet.spark.Lenient
import org.apache.spark.sql.catalyst.analysis.NamedRelation
import org.apache.spark.sql.catalyst.expressions.{Alias, Literal}
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.util.ResolveDefaultColumns
import org.apache.spark.sql.connector.catalog.TableCapability
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation
import org.apache.spark.sql.internal.SQLConf

import compat.Internals

/** Gives their defaults or NULL to the columns that a write by name omits. See [[Lenient]]. */
object OmittedColumns {
  val Feature: String = "NULL for omitted columns"

  def apply(plan: LogicalPlan): LogicalPlan = plan.resolveOperatorsUp {
    case write: V2WriteCommand if write.query.resolved && strict.isDefinedAt(write.table) =>
      val query = if (write.isByName) filled(write.query, write.table) else write.query
      write.withNewQuery(query).withNewTable(strict(write.table))
    case change @ (_: UpdateTable | _: MergeIntoTable) =>
      change.withNewChildren(change.children.head.transformUp(strict) +: change.children.tail)
  }

  private val strict: PartialFunction[LogicalPlan, NamedRelation] = {
    case relation: DataSourceV2Relation
        if relation.table
          .isInstanceOf[Lenient] && relation.table.capabilities.contains(TableCapability.ACCEPT_ANY_SCHEMA) =>
      Internals.copy(relation) { case table: Lenient => table.strict() }
  }

  /** A column that the table lacks may be a misspelt one, and Spark's error says that best. */
  private def filled(query: LogicalPlan, table: LogicalPlan): LogicalPlan = {
    def has(plan: LogicalPlan, name: String) = plan.output.exists(own => SQLConf.get.resolver(own.name, name))
    val omitted = table.output.filterNot(column => has(query, column.name)).flatMap { column =>
      val default = Some(column.metadata).filter(_.contains("CURRENT_DEFAULT")).map { metadata =>
        ResolveDefaultColumns
          .analyze(column.name, column.dataType, metadata.getString("CURRENT_DEFAULT"), "INSERT")
      }
      default
        .orElse(Some(Literal(null, column.dataType)).filter(_ => column.nullable))
        .map(Alias(_, column.name)())
    }
    if (omitted.isEmpty || !query.output.forall(column => has(table, column.name))) query
    else Project(query.output ++ omitted, query)
  }
}
