package io.lancet.spark.catalyst
package analysis

import java.util.{Base64, HashMap => JHashMap}

import io.lancet.proto.HiddenColumn
import io.lancet.spark.CatalogFunction
import io.lancet.spark.scan.LancetScanBuilder
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation
import org.apache.spark.sql.types.{BinaryType, BooleanType, FloatType}
import org.apache.spark.sql.util.CaseInsensitiveStringMap

import compat.Internals

/**
 * Has a value computed further down a plan, and carries it back up as a column. It goes down while nodes
 * only pass rows on, until `bottom` takes one. `bottom` gets the expressions that came along, in that
 * node's terms. `gather` adds some from each filter on the way.
 */
final class Sink(definitions: => Map[Long, LogicalPlan], gather: Expression => Seq[Expression] = _ => Nil)(
    bottom: PartialFunction[(LogicalPlan, Seq[Expression]), Option[Sink.Sunk]]
) {

  /** One result for each place that can compute it. `table` is an alias that the way must pass first. */
  def into(plan: LogicalPlan, all: Seq[Expression], table: Option[String] = None): Seq[Sink.Sunk] = {
    val own = all.filter(one =>
      one.deterministic && one.references.nonEmpty && one.references.subsetOf(plan.outputSet)
    )
    bottom.lift((plan, own)).fold(through(plan, own, table))(_.filter(_ => table.isEmpty).toList)
  }

  private def through(plan: LogicalPlan, own: Seq[Expression], table: Option[String]): Seq[Sink.Sunk] = {
    def onto(other: LogicalPlan, columns: Seq[NamedExpression]) =
      into(other, own.map(Sink.onto(_, plan, other)), table).map(Sink.selecting(columns))
    plan match {
      case Project(list, child) =>
        val aliases = list.collect { case alias: Alias => alias.exprId -> alias.child }.toMap
        val inlined = own.map(_.transformUp { case one: Attribute => aliases.getOrElse(one.exprId, one) })
        into(child, inlined, table).map(Sink.selecting(list))
      case reference: CTERelationRef =>
        definitions.get(reference.cteId).filter(_.deterministic).toList.flatMap { body =>
          onto(
            body,
            body.output.zip(plan.output).map { case (inner, own) => Alias(inner, own.name)(own.exprId) }
          )
        }
      case union: Union =>
        val branches = union.children.map(branch => onto(branch, branch.output).map(_._1))
        if (branches.forall(_.length == 1)) Seq(Sink.last(union.withNewChildren(branches.flatten))) else Nil
      case alias: SubqueryAlias if table.exists(!_.equalsIgnoreCase(alias.alias)) => Nil
      case _: Filter | _: Join | _: Sort | _: SubqueryAlias | _: View | _: GlobalLimit | _: LocalLimit |
          _: Offset | _: Window | _: Generate | _: RepartitionOperation | _: Sample | _: ResolvedHint |
          _: Deduplicate | _: WithCTE =>
        val found = below(plan, own, table.filterNot(_ => plan.isInstanceOf[SubqueryAlias]))
        found.flatMap { case (node, value) => node.output.find(_.exprId == value.exprId).map((node, _)) }
      case _ => Nil
    }
  }

  /** The same for the children of a node, whatever that is. */
  def below(node: LogicalPlan, all: Seq[Expression], table: Option[String] = None): Seq[Sink.Sunk] = {
    val more = all ++ Some(node).collect { case Filter(condition, _) => gather(condition) }.getOrElse(Nil)
    node.children.zipWithIndex.flatMap { case (child, index) =>
      into(child, more, table).map { case (widened, value) =>
        (node.withNewChildren(node.children.updated(index, widened)), value)
      }
    }
  }

  def replace(node: LogicalPlan, expressions: Seq[Expression]): LogicalPlan =
    Sink.replace(node, expressions)((current, expression) => below(current, Seq(expression)).headOption)
}

object Sink {

  /** The plan with one more output, and that output. */
  type Sunk = (LogicalPlan, Attribute)

  def last(widened: LogicalPlan): Sunk = (widened, widened.output.last)

  private def selecting(columns: Seq[NamedExpression])(sunk: Sunk): Sunk = last(
    Project(columns :+ sunk._2, sunk._1)
  )

  /** An expression on one plan's columns, for another that has them in the same places. */
  def onto(expression: Expression, plan: LogicalPlan, other: LogicalPlan): Expression = {
    val same = plan.output.map(_.exprId).zip(other.output).toMap
    expression.transformUp { case attribute: Attribute => same.getOrElse(attribute.exprId, attribute) }
  }

  /** Replaces each of a node's `expressions` that can be sunk by its column. The output stays as it is. */
  def replace(node: LogicalPlan, expressions: Seq[Expression])(
      sink: (LogicalPlan, Expression) => Option[Sunk]
  ): LogicalPlan = {
    val (widened, values) = expressions.distinct.foldLeft((node, Map.empty[Expression, Attribute])) {
      case ((current, values), expression) =>
        sink(current, expression).fold((current, values)) { case (next, value) =>
          (next, values + (expression -> value))
        }
    }
    def substitute(expression: Expression): Expression = expression match {
      case _: SubqueryExpression => expression
      case _
          if values.keysIterator.exists(_.getClass == expression.getClass) && values.contains(expression) =>
        values(expression)
      case _ => expression.mapChildren(substitute)
    }
    val replaced = if (values.isEmpty) node else widened.mapExpressions(substitute)
    if (replaced.output.length == node.output.length) replaced else Project(node.output, replaced)
  }

  /** The outermost matches within an expression, leaving out its subqueries. */
  def collect[T](expression: Expression)(find: PartialFunction[Expression, T]): Seq[T] = expression match {
    case _: SubqueryExpression => Nil
    case _ => find.lift(expression).fold(expression.children.flatMap(collect(_)(find)))(Seq(_))
  }

  /** Adds a column that the scan computes. Its definition travels in the relation's options. */
  def hide(relation: DataSourceV2Relation, column: HiddenColumn.Builder): Sunk = {
    val name = LancetScanBuilder.HIDDEN + relation.options.size
    val other = if (column.hasExplanation) CatalogFunction.resultOf("lance_explain") else FloatType
    val attribute =
      AttributeReference(
        name,
        if (column.hasPredicate) BooleanType else if (column.hasBlob) BinaryType else other
      )()
    val options = new JHashMap[String, String](relation.options.asCaseSensitiveMap)
    options.put(name, Base64.getEncoder.encodeToString(column.build.toByteArray))
    val widened = Internals.copy(relation) {
      case output: Seq[_] => output :+ attribute
      case _: CaseInsensitiveStringMap => new CaseInsensitiveStringMap(options)
    }
    (widened, attribute)
  }
}
