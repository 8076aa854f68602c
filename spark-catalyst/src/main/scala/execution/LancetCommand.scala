package io.lancet.spark.catalyst
package execution

import java.util.{Arrays, List => JList}

import io.lancet.proto.{Predicate, Request, RunStatement}
import io.lancet.spark.{Engine, Types}
import io.lancet.spark.scan.{LancetScan, Predicates}
import org.apache.spark.sql.{Row, SparkSession}
import org.apache.spark.sql.catalyst.CatalystTypeConverters
import org.apache.spark.sql.catalyst.expressions.Attribute
import org.apache.spark.sql.catalyst.plans.logical.{LocalRelation, LogicalPlan, Project}
import org.apache.spark.sql.execution.command.LeafRunnableCommand
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation
import org.slf4j.LoggerFactory

import analysis.TableNames
import compat.Internals

/** Any of Lancet's statements. The native side knows what it does. */
final case class LancetCommand(
    text: String,
    catalog: String,
    table: Seq[String],
    view: Option[String],
    condition: Option[String],
    override val output: Seq[Attribute]
) extends LeafRunnableCommand {

  /** Spark resolves and folds a condition as it would for a query, and the scan then has its messages. */
  private def filters(session: SparkSession, text: String): JList[Predicate] = {
    val query = session.table(Types.quoted(Arrays.asList(catalog +: table: _*))).where(text)
    def pushed(plan: LogicalPlan): JList[Predicate] = plan match {
      case project: Project => pushed(project.child)
      case relation: DataSourceV2ScanRelation => relation.scan.asInstanceOf[LancetScan].spec.getFiltersList
      case _: LocalRelation => Arrays.asList(Predicates.constant(false))
      case _ =>
        throw new IllegalArgumentException(s"WHERE must compare columns with constants here, unlike $text")
    }
    pushed(session.sessionState.optimizer.execute(query.queryExecution.analyzed))
  }

  override def run(session: SparkSession): Seq[Row] = {
    val name =
      new Internals.Catalogs(session).named(catalog).flatMap(TableNames.lancet).get.nameOf(table.toArray)
    val request = RunStatement.newBuilder.setText(text).setTable(name).setSettings(Engine.settings())
    view.foreach(name => request.addAllViewFields(Types.toFields(session.table(name).schema)))
    condition.foreach(text => request.addAllCondition(filters(session, text)))
    val result = Engine.call(Request.newBuilder.setRunStatement(request)).getRows
    SparkCache.follow(result.getTable)
    result.getWarningsList.forEach(warning => LoggerFactory.getLogger(getClass).warn(warning))
    Seq.tabulate(result.getRowsCount) { row =>
      Row.fromSeq(output.zipWithIndex.map { case (column, index) =>
        CatalystTypeConverters.convertToScala(
          Types.toCatalyst(result.getRows(row).getValues(index), column.dataType),
          column.dataType
        )
      })
    }
  }
}
