package io.lancet.spark.catalyst
package analysis

import io.lancet.spark.LancetTable
import org.apache.spark.sql.catalyst.expressions.AttributeReference
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation

import compat.Internals

/** A catalog never sees read options. This gives a version chosen by one its own columns and analysers. */
object Travel {
  def apply(plan: LogicalPlan): LogicalPlan = plan.resolveOperatorsUp {
    case relation: DataSourceV2Relation if relation.table.isInstanceOf[LancetTable] =>
      val table = relation.table.asInstanceOf[LancetTable].at(relation.options)
      def columns = table.schema.map { field =>
        val same =
          relation.output.find(column => column.name == field.name && column.dataType == field.dataType)
        same.getOrElse(AttributeReference(field.name, field.dataType, field.nullable, field.metadata)())
      }
      if (table eq relation.table) relation
      else
        Internals.copy(relation) {
          case _: LancetTable => table
          case _: Seq[_] => columns
        }
  }
}
