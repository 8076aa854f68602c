package io.lancet.spark.catalyst
package execution

import io.lancet.proto.Tasks
import io.lancet.spark.{LancetTable, Types}
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.Inner
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation
import org.apache.spark.sql.types.{DataType, LongType}

import optimizer.NarrowUpdates

/** The view or the query of ADD COLUMNS and UPDATE COLUMNS. */
object SourceRows {
  def plan(session: SparkSession, source: Tasks.Source): LogicalPlan =
    if (source.getQuery.isEmpty) session.table(Types.quoted(source.getViewList)).queryExecution.analyzed
    else session.sessionState.executePlan(session.sessionState.sqlParser.parseQuery(source.getQuery)).analyzed

  /** Its rows as `Tasks.Source` describes them. */
  def addressed(session: SparkSession, source: Tasks.Source): LogicalPlan = {
    val (conf, rows) = (session.sessionState.conf, plan(session, source))
    def column(plan: LogicalPlan, name: String) =
      plan.resolve(Seq(name), conf.resolver).orElse(plan.resolve(Seq(name), _ equalsIgnoreCase _)).get
    // As in INSERT, a value that does not fit is an error.
    def typed(plan: LogicalPlan, name: String, as: DataType) =
      Alias(Cast(column(plan, name), as, Some(conf.sessionLocalTimeZone), EvalMode.ANSI), name)()
    val table = DataSourceV2Relation
      .create(new LancetTable(source.getName, source.getTable), None, None)
      .withMetadataColumns()
    val keys = Seq
      .tabulate(source.getKeysCount)(source.getKeys)
      .map(key => EqualTo(column(rows, key), column(table, key)))
    val matched =
      keys.reduceOption[Expression](And).fold(rows)(on => Join(rows, table, Inner, Some(on), JoinHint.NONE))
    val address = typed(if (keys.isEmpty) rows else table, "_rowaddr", LongType)
    val values = Types.toSpark(source.getColumnsList).map(field => typed(rows, field.name, field.dataType))
    val known = Filter(IsNotNull(address.toAttribute), Project(address +: values, matched))
    NarrowUpdates.byFragment(known, address.toAttribute, source.getTable.getFragments)
  }
}
