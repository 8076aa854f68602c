package io.lancet.spark.catalyst
package analysis

import io.lancet.jni.LancetException
import io.lancet.proto.{CallFunction, Failure, Name, Request, Value, Values}
import io.lancet.spark.{Engine, LancetDataSource, LancetTable, Types}
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.FunctionIdentifier
import org.apache.spark.sql.catalyst.analysis.UnresolvedTableValuedFunction
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical.{LogicalPlan, OneRowRelation, Project}
import org.apache.spark.sql.catalyst.util.ArrayData
import org.apache.spark.sql.types._
import org.apache.spark.unsafe.types.UTF8String

import compat.{Guard, Internals}
import expressions.Constant

/** Has the native side check the call of a table function against its table. */
object TableFunctions {
  private val Usages = Map(
    "search" -> "SEARCH(table, query[, k[, options]])",
    "vector_search" -> "VECTOR_SEARCH(table, query_vector[, k[, options]])",
    "hybrid_search" -> "HYBRID_SEARCH(table, query_vector, query[, k[, options]])",
    "search_join" -> "SEARCH_JOIN(table, search_column, queries, query_column[, k[, options[, filter]]])"
  )

  def descriptions: Seq[(FunctionIdentifier, ExpressionInfo, Seq[Expression] => LogicalPlan)] =
    Usages.toSeq.map { case (name, usage) =>
      (
        FunctionIdentifier(name),
        new ExpressionInfo(classOf[SearchPlan].getName, null, name, usage, ""),
        (arguments: Seq[Expression]) => Guard("table functions").orRefuse(build(name, arguments))
      )
    }

  private def toValue(value: Any, dataType: DataType): Option[Value] = (value, dataType) match {
    case (array: ArrayData, ArrayType(element, _)) =>
      val items = Seq.tabulate(array.numElements()) { index =>
        toValue(if (array.isNullAt(index)) null else array.get(index, element), element)
      }
      val list = items.flatten.foldLeft(Values.newBuilder)(_ addValues _)
      Some(Value.newBuilder.setList(list).build).filter(_ => items.forall(_.nonEmpty))
    case (decimal: Decimal, _) => Some(Types.toValue(decimal.toDouble))
    case (null | _: Boolean | _: UTF8String, _) | (_, _: NumericType) => Some(Types.toValue(value))
    case _ => None
  }

  private def build(function: String, expressions: Seq[Expression]): LogicalPlan = {
    val (session, title) = (SparkSession.active, function.toUpperCase(java.util.Locale.ROOT))
    def refuse(problem: String): Nothing = throw Internals.analysisError(s"$title: $problem")
    val arguments = expressions.map(Internals.nameAndValue)
    // `TABLE(name)` and `TABLE(query)` stand for a join's queries.
    val queries = arguments.collectFirst {
      case (_, table: SubqueryExpression) if Internals.isTableArgument(table) => table
    }
    val table =
      arguments.take(1).find(_._1.isEmpty).orElse(arguments.find(_._1.equalsIgnoreCase("table"))) match {
        case Some((_, Constant(text: UTF8String))) if text.toString.trim.nonEmpty => text.toString.trim
        case _ => refuse(s"it needs the name or the path of a table, as a string. Usage: ${Usages(function)}")
      }
    val name = nameOf(session, table)
    val view = if (name.isEmpty) Some(session.table(table).queryExecution.analyzed) else None
    val viewed = view.flatMap(_.collectFirst { case LancetRelation(_, first) => first })
    val call = name.map(CallFunction.newBuilder.setTable(_)).orElse(viewed.map(_.viewed)).getOrElse {
      refuse(s"$table is not a table of a Lancet catalog, or a view of one")
    }
    for (plan <- view; lineage = new Lineage(plan); column <- plan.output) {
      val own = CallFunction.ViewColumn.newBuilder.setName(column.name)
      lineage
        .of(column, Seq(plan))
        .flatten
        .filter(_.table eq viewed.get)
        .foreach(stored => own.setStored(Types.path(stored.path: _*)))
      call.addView(own)
    }
    val subqueries = arguments.zipWithIndex.flatMap { case ((name, expression), index) =>
      val isSubquery =
        expression.exists(_.isInstanceOf[ScalarSubquery]) && !SubExprUtils.containsOuter(expression)
      val subquery = Some(Alias(expression, s"argument ${index + 1}")()).filter(_ => isSubquery)
      val standIn = subquery.map(_.name).orElse(queries.filter(_ == expression).map(_ => "TABLE"))
      val value = standIn.map(text => Types.toValue(UTF8String.fromString(text)))
      val checked =
        value.orElse(Constant.unapply(expression).flatMap(toValue(_, expression.dataType))).getOrElse {
          refuse(
            s"arguments must be constant strings, numbers, booleans or arrays, and ${expression.sql} is none. " +
              "For a search for each row of another table, as with LATERAL, use SEARCH_JOIN"
          )
        }
      call.addArguments(
        CallFunction.Argument.newBuilder.setName(name).setValue(checked).setIsSubquery(isSubquery)
      )
      subquery
    }
    val bound =
      try
        BindAnalysers
          .refusing(Engine.call(Request.newBuilder.setCallFunction(call.setFunction(function))))
          .getBoundCall
      catch { case error: LancetException if error.kind == Failure.Kind.NO_TABLE => refuse(error.getMessage) }
    val plan = new SearchPlan(
      session,
      viewed.getOrElse(new LancetTable(name.get, bound.getTable)),
      view,
      bound,
      refuse
    )
    def named = session.table(bound.getQueries).queryExecution.analyzed
    plan.build(
      if (subqueries.nonEmpty) Project(subqueries, OneRowRelation()) else queries.fold(named)(_.plan)
    )
  }

  /** Spark leaves a scalar subquery unresolved in such a call. */
  def resolveSubqueries(session: SparkSession)(plan: LogicalPlan): LogicalPlan = plan.resolveOperators {
    case call: UnresolvedTableValuedFunction if Usages.keys.exists(call.name.last.equalsIgnoreCase) =>
      call.transformExpressions {
        case subquery: ScalarSubquery if !subquery.resolved =>
          subquery.withNewPlan(session.sessionState.analyzer.execute(subquery.plan))
      }
  }

  private def nameOf(session: SparkSession, table: String): Option[Name] =
    if (table.contains("/") && !table.endsWith("`")) Some(LancetDataSource.nameOf(table))
    else
      TableNames
        .resolve(session, session.sessionState.sqlParser.parseMultipartIdentifier(table))
        .map { case (catalog, parts) => catalog.nameOf(parts.toArray) }
}
