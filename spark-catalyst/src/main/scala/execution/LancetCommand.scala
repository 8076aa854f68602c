package io.lancet.spark.catalyst
package execution

import io.lancet.proto.{Request, RunStatement}
import io.lancet.spark.{Engine, LancetCatalog, Types}
import org.apache.spark.sql.{Row, SparkSession}
import org.apache.spark.sql.catalyst.CatalystTypeConverters
import org.apache.spark.sql.catalyst.expressions.Attribute
import org.apache.spark.sql.execution.command.LeafRunnableCommand
import org.slf4j.LoggerFactory

import compat.Internals

/** Any of Lancet's statements. The native side knows what it does. */
final case class LancetCommand(
    text: String,
    catalog: String,
    table: Seq[String],
    view: Option[String],
    override val output: Seq[Attribute]
) extends LeafRunnableCommand {

  override def run(session: SparkSession): Seq[Row] = {
    val name =
      new Internals.Catalogs(session).named(catalog).get.asInstanceOf[LancetCatalog].nameOf(table: _*)
    val request = RunStatement.newBuilder.setText(text).setTable(name).setSettings(Engine.settings())
    view.foreach(name => request.addAllViewFields(Types.toFields(session.table(name).schema)))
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
