package io.lancet.spark.catalyst

import io.lancet.proto.{Request, RunStatement, Statement}
import io.lancet.spark.{Engine, LancetCatalog, ParserBase, Types}
import org.apache.spark.sql.{Row, SparkSession}
import org.apache.spark.sql.catalyst.{CatalystTypeConverters, FunctionIdentifier, TableIdentifier}
import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeReference, Expression}
import org.apache.spark.sql.catalyst.parser.ParserInterface
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.execution.command.LeafRunnableCommand
import org.apache.spark.sql.internal.VariableSubstitution
import org.apache.spark.sql.types.{DataType, StructType}
import org.slf4j.LoggerFactory

/**
 * Takes a statement only if its table is in a Lancet catalog. All other text goes on untouched.
 *
 * `next` is a plain field, because Iceberg finds its own parser by walking such fields.
 */
abstract class StatementParser(session: SparkSession, next: ParserInterface) extends ParserBase {
  private val guard = new Guard("its statements")

  protected def ours(text: String): Option[LogicalPlan] =
    if (!StatementParser.mayBeOurs(text)) None
    else
      guard(Option.empty[LogicalPlan]) {
        val substituted = new VariableSubstitution().substitute(text)
        val reply = Engine.invoke(Request.newBuilder.setParseStatement(substituted))
        if (reply.hasStatement) command(substituted, reply.getStatement) else None
      }

  private def command(text: String, statement: Statement): Option[LogicalPlan] = {
    val parts = Seq.tabulate(statement.getTableCount)(statement.getTable)
    StatementParser.resolve(session, parts).map { case (catalog, name) =>
      if (statement.hasError) {
        val error = statement.getError
        throw Internals
          .syntaxError(text, error.getLine, error.getColumn, error.getNear, ": expected " + error.getExpected)
      }
      val output =
        Types.toSpark(statement.getOutputList).map(field => AttributeReference(field.name, field.dataType)())
      LancetCommand(
        text,
        catalog.name,
        name,
        Option(Jobs.quoted(statement.getViewList)).filter(_.nonEmpty),
        output
      )
    }
  }

  override def parsePlan(text: String): LogicalPlan = ours(text).getOrElse(next.parsePlan(text))
  override def parseQuery(text: String): LogicalPlan = next.parseQuery(text)
  override def parseExpression(text: String): Expression = next.parseExpression(text)
  override def parseTableIdentifier(text: String): TableIdentifier = next.parseTableIdentifier(text)
  override def parseFunctionIdentifier(text: String): FunctionIdentifier = next.parseFunctionIdentifier(text)
  override def parseMultipartIdentifier(text: String): Seq[String] = next.parseMultipartIdentifier(text)
  override def parseTableSchema(text: String): StructType = next.parseTableSchema(text)
  override def parseDataType(text: String): DataType = next.parseDataType(text)
}

object StatementParser {
  private val Opening =
    """(?is)(?:\s++|--[^\n]*+|/\*.*?\*/)*+(?:LANCET|OPTIMIZE|VACUUM|(?:ALTER|SHOW|CREATE|DROP)\b.*?\b(?:IND(?:EX|EXES|ICES)|TAGS?|BRANCH(?:ES)?|COLUMNS?|UNENFORCED))\b""".r

  /** Keeps ordinary SQL away from the native library. */
  private def mayBeOurs(text: String): Boolean = Opening.pattern.matcher(text).lookingAt()

  /** The Lancet catalog that a table's name leads to, and the name within it. */
  def resolve(session: SparkSession, parts: Seq[String]): Option[(LancetCatalog, Seq[String])] = {
    val catalogs = session.sessionState.catalogManager
    val (catalog, name) =
      if (parts.length == 1) (catalogs.currentCatalog, catalogs.currentNamespace.toSeq ++ parts)
      else if (catalogs.isCatalogRegistered(parts.head)) (catalogs.catalog(parts.head), parts.tail)
      else (catalogs.currentCatalog, parts)
    Some(catalog).collect {
      case ours: LancetCatalog if !session.sessionState.catalog.isTempView(parts) => (ours, name)
    }
  }
}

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
      session.sessionState.catalogManager.catalog(catalog).asInstanceOf[LancetCatalog].nameOf(table: _*)
    val request = RunStatement.newBuilder.setText(text).setTable(name).setSettings(Engine.settings())
    view.foreach(name => request.addAllViewFields(Types.toFields(session.table(name).schema)))
    val result = Engine.call(Request.newBuilder.setRunStatement(request)).getRows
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
