package io.lancet.spark.catalyst
package execution

import io.lancet.proto.{JoinSpec, Request}
import io.lancet.spark.{Engine, Types}
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.execution.{SparkPlan, SparkStrategy}
import org.apache.spark.sql.types.{StructField, StructType}

import analysis.SearchJoin
import compat.Guard

object SearchJoinStrategy extends SparkStrategy {
  override def apply(plan: LogicalPlan): Seq[SparkPlan] = plan match {
    case join: SearchJoin => Seq(Guard("SEARCH_JOIN").orRefuse(exec(join)))
    case _ => Nil
  }

  private def exec(join: SearchJoin): SparkPlan = {
    val columns =
      join.columns.map(column => StructField(column.name, column.dataType, column.nullable, column.metadata))
    val spec = JoinSpec.newBuilder
      .setTable(join.version.getOrElse(join.table.resolve(java.util.Collections.emptyMap())))
      .addAllColumns(Types.toFields(StructType(columns)))
      .setTableName(join.table.name)
      .setK(join.call.getK)
      .setSettings(Engine.settings())
    if (join.call.hasSearch) spec.setSearch(join.call.getSearch) else spec.setNearest(join.call.getNearest)
    val description = Engine.call(Request.newBuilder.setPlanJoin(spec)).getJoinPlan.getDescription
    LancetSearchJoinExec(
      join.table.name,
      description,
      spec.build,
      join.output,
      join.inputs,
      join.children.map(planLater)
    )
  }
}
