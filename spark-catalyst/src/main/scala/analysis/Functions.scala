package io.lancet.spark.catalyst
package analysis

import io.lancet.proto.Search.Kind
import io.lancet.spark.CatalogFunction
import org.apache.spark.sql.catalyst.FunctionIdentifier
import org.apache.spark.sql.catalyst.analysis.UnresolvedAttribute
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.types._
import org.apache.spark.unsafe.types.UTF8String

import compat.Internals
import expressions.{Analyse, Constant, Explain, Search}

/** Turns the arguments of each function into an expression. */
object Functions {
  private val Usages = Map(
    "lance_match" -> "lance_match(column, query[, options])",
    "lance_phrase" -> "lance_phrase(column, query[, slop])",
    "lance_match_phrase" -> "lance_match_phrase(column, query[, slop])",
    "lance_multi_match" -> "lance_multi_match(query[, options], column, ...)",
    "lance_query" -> "lance_query(column, query[, options])",
    "lance_explain" -> "lance_explain(_score)",
    "lance_highlight" -> "lance_highlight(column, query[, options])",
    "lance_tokenize" -> "lance_tokenize(column) or lance_tokenize(text, options)"
  )

  def descriptions: Seq[(FunctionIdentifier, ExpressionInfo, Seq[Expression] => Expression)] =
    Usages.toSeq.map { case (name, usage) =>
      (
        FunctionIdentifier(name),
        new ExpressionInfo(classOf[Search].getName, null, name, usage, ""),
        build(name, _: Seq[Expression])
      )
    }

  def resolveQualified(plan: LogicalPlan): LogicalPlan = plan.resolveExpressions {
    case call: ApplyFunctionExpression if call.function.isInstanceOf[CatalogFunction] =>
      build(call.function.name, call.children)
  }

  private def build(name: String, arguments: Seq[Expression]): Expression = {
    def refuse(problem: String): Nothing =
      throw Internals.analysisError(s"$name: $problem. Usage: ${Usages(name)}")
    def options(rest: Seq[Expression]): String = rest.headOption.fold("") {
      case Constant(text: UTF8String) => text.toString
      case other => refuse(s"the options must be a constant string such as 'operator=AND', not ${other.sql}")
    }
    def slop(rest: Seq[Expression]): Long = rest.headOption.fold(0L) {
      case number @ Constant(value: Number)
          if Seq(ByteType, ShortType, IntegerType, LongType).contains(number.dataType) =>
        value.longValue
      case other => refuse(s"the slop must be a constant whole number, not ${other.sql}")
    }
    (name, arguments) match {
      case ("lance_explain", Seq(_)) => Explain(arguments)
      case ("lance_match" | "lance_query", Seq(text, query, rest @ _*)) if rest.length <= 1 =>
        Search(if (name == "lance_query") Kind.QUERY else Kind.MATCH, Seq(column(text)), query, options(rest))
      case ("lance_phrase" | "lance_match_phrase", Seq(text, query, rest @ _*)) if rest.length <= 1 =>
        Search(Kind.PHRASE, Seq(column(text)), query, slop = slop(rest))
      case ("lance_multi_match", Seq(query, second, rest @ _*)) =>
        val (named, texts) = second match {
          case Constant(text: UTF8String) if text.toString.contains("=") => (Seq(second), rest)
          case _ => (Nil, second +: rest)
        }
        if (texts.isEmpty) refuse("it needs a column")
        Search(Kind.MULTI_MATCH, texts.map(column), query, options(named))
      case ("lance_highlight", Seq(text, query, rest @ _*)) if rest.length <= 1 =>
        Analyse(column(text), Some(query), Some(options(rest)).filter(_.nonEmpty))
      case ("lance_tokenize", Seq(text, rest @ _*)) if rest.length <= 1 =>
        Analyse(text, None, rest.headOption.map(_ => options(rest)))
      case _ => refuse(s"it cannot take ${arguments.length} arguments")
    }
  }

  /** A string literal in a column's place names a column. */
  private def column(argument: Expression): Expression = argument match {
    case Literal(name: UTF8String, _) => UnresolvedAttribute.quotedString(name.toString)
    case other => other
  }
}
