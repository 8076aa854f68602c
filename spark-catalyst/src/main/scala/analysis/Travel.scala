package io.lancet.spark.catalyst
package analysis

import io.lancet.spark.LancetTable
import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeReference}
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.catalyst.streaming.StreamingRelationV2
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation

import compat.Internals

/** A catalog never sees read options. This gives the version or the feed that they choose its own columns. */
object Travel {
  def apply(plan: LogicalPlan): LogicalPlan = plan.resolveOperatorsUp {
    case relation: DataSourceV2Relation if relation.table.isInstanceOf[LancetTable] =>
      val chosen = to(relation, relation.table.asInstanceOf[LancetTable].at(relation.options))
      // For a view, Spark 4.1 would load the name again, without the options.
      if (chosen.schema == relation.schema) chosen else Internals.copy(chosen) { case Some(_) => None }
    case stream: StreamingRelationV2 if stream.table.isInstanceOf[LancetTable] =>
      stream.output.drop(stream.table.schema.length).foreach { column =>
        throw Internals.analysisError(s"A stream has no metadata column such as ${column.name}; leave it out")
      }
      to(stream, stream.table.asInstanceOf[LancetTable].at(stream.extraOptions))
  }

  def to[T <: LogicalPlan](relation: T, table: LancetTable): T = {
    def columns = table.schema.map { field =>
      val same =
        relation.output.find(column => column.name == field.name && column.dataType == field.dataType)
      val column = AttributeReference(field.name, field.dataType, field.nullable, field.metadata)()
      same.fold[Attribute](column)(old => column.withExprId(old.exprId))
    }
    if (LancetRelation.Rows.unapply(relation).exists(_ eq table)) relation
    else
      Internals.copy(relation) {
        case _: LancetTable => table
        case _: Seq[_] => columns
      }
  }
}
