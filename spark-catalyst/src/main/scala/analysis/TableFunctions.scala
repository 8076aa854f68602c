package io.lancet.spark.catalyst
package analysis

import io.lancet.jni.LancetException
import io.lancet.proto.{CallFunction, Failure, Name, Request, Value, Values}
import io.lancet.spark.{Engine, LancetDataSource, LancetTable, Types}
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.FunctionIdentifier
import org.apache.spark.sql.catalyst.expressions.{Expression, ExpressionInfo, SubqueryExpression}
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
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
    val call = CallFunction.newBuilder.setFunction(function)
    arguments.foreach { case (name, expression) =>
      val value =
        if (queries.contains(expression)) Some(Types.toValue(UTF8String.fromString("TABLE")))
        else Constant.unapply(expression).flatMap(toValue(_, expression.dataType))
      val checked = value.getOrElse {
        refuse(
          s"arguments must be constant strings, numbers, booleans or arrays, and ${expression.sql} is none"
        )
      }
      call.addArguments(CallFunction.Argument.newBuilder.setName(name).setValue(checked))
    }
    val table =
      arguments.take(1).find(_._1.isEmpty).orElse(arguments.find(_._1.equalsIgnoreCase("table"))) match {
        case Some((_, Constant(text: UTF8String))) if text.toString.trim.nonEmpty => text.toString.trim
        case _ => refuse(s"it needs the name or the path of a table, as a string. Usage: ${Usages(function)}")
      }
    val name = nameOf(session, table).getOrElse(refuse(s"$table is not a table of a Lancet catalog"))
    val bound =
      try
        BindAnalysers
          .refusing(Engine.call(Request.newBuilder.setCallFunction(call.setTable(name))))
          .getBoundCall
      catch { case error: LancetException if error.kind == Failure.Kind.NO_TABLE => refuse(error.getMessage) }
    new SearchPlan(session, new LancetTable(name, bound.getTable), bound).build(queries.map(_.plan))
  }

  private def nameOf(session: SparkSession, table: String): Option[Name] =
    if (table.contains("/") && !table.endsWith("`")) Some(LancetDataSource.nameOf(table))
    else
      TableNames
        .resolve(session, session.sessionState.sqlParser.parseMultipartIdentifier(table))
        .map { case (catalog, parts) => catalog.nameOf(parts.toArray) }
}
