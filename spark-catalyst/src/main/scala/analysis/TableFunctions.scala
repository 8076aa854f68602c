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
    "search_join" -> "SEARCH_JOIN(table, search_column, queries, query_column[, k[, options[, filter]]])",
    "match_join" -> "MATCH_JOIN(table, search_column, queries, query_column[, options[, filter]])",
    "overlap_join" -> "OVERLAP_JOIN(table, search_column, queries, query_column[, n[, options[, filter]]])",
    "near_duplicates" -> "NEAR_DUPLICATES(table, search_column[, threshold[, options[, filter]]])",
    "terms" -> "TERMS(table, search_column[, options[, filter]])"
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
    val call =
      name.map(CallFunction.newBuilder.setTable(_)).orElse(viewed.map(through(view.get, _))).getOrElse {
        refuse(s"$table is not a table of a Lancet catalog, or a view of one")
      }
    val subqueries = arguments.map(_._2).zipWithIndex.collect {
      case (own, at) if own.exists(_.isInstanceOf[ScalarSubquery]) && !SubExprUtils.containsOuter(own) =>
        Alias(own, s"in argument ${at + 1}")()
    }
    arguments.foreach { case (name, expression) =>
      val subquery = subqueries.find(_.child eq expression)
      val standIn = subquery.map(_.name).orElse(queries.filter(_ eq expression).map(_ => "TABLE"))
      val value = Constant.unapply(standIn.fold(expression)(Literal(_))).flatMap {
        // Widened, 0.8F would be above a similarity of four fifths.
        case number: Float => toValue(number.toString.toDouble, DoubleType)
        case other => toValue(other, expression.dataType)
      }
      val checked = value.getOrElse {
        val rule =
          s"arguments must be constant strings, numbers, booleans or arrays, and ${expression.sql} is none"
        refuse(s"$rule. To search for each row of another table, as with LATERAL, use SEARCH_JOIN")
      }
      val argument = CallFunction.Argument.newBuilder.setName(name).setValue(checked)
      call.addArguments(argument.setIsSubquery(subquery.nonEmpty))
    }
    val request = Request.newBuilder.setCallFunction(call.setFunction(function))
    val bound =
      try BindAnalysers.refusing(Engine.call(request)).getBoundCall
      catch { case error: LancetException if error.kind == Failure.Kind.NO_TABLE => refuse(error.getMessage) }
    new SearchPlan(session, viewed.getOrElse(new LancetTable(name.get, bound.getTable)), view, bound).build {
      if (subqueries.nonEmpty) Project(subqueries, OneRowRelation())
      else queries.fold(session.table(bound.getQueries).queryExecution.analyzed)(_.plan)
    }
  }

  private def through(view: LogicalPlan, table: LancetTable): CallFunction.Builder =
    view.output.foldLeft(table.viewed) { (call, column) =>
      val own = CallFunction.ViewColumn.newBuilder.setName(column.name)
      val stored = new Lineage(view).of(column, Seq(view)).flatten.find(_.table eq table)
      call.addView(stored.fold(own)(origin => own.setStored(Types.path(origin.path: _*))))
    }

  /** Spark leaves a scalar subquery unresolved in such a call. */
  def resolveSubqueries(session: SparkSession)(plan: LogicalPlan): LogicalPlan = plan.resolveOperators {
    case call: UnresolvedTableValuedFunction if Usages.keys.exists(call.name.last.equalsIgnoreCase) =>
      call.transformExpressions {
        case subquery: ScalarSubquery if !subquery.resolved =>
          subquery.withNewPlan(session.sessionState.analyzer.execute(subquery.plan))
      }
  }

  def nameOf(session: SparkSession, table: String): Option[Name] =
    if (table.contains("/") && !table.endsWith("`")) Some(LancetDataSource.nameOf(table))
    else
      TableNames
        .resolve(session, session.sessionState.sqlParser.parseMultipartIdentifier(table))
        .map { case (catalog, parts) => catalog.nameOf(parts.toArray) }
}
