package io.lancet.spark.catalyst
package analysis

import java.util.{Base64, HashMap => JHashMap}

import io.lancet.proto.HiddenColumn
import io.lancet.spark.scan.LancetScanBuilder
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation
import org.apache.spark.sql.types.{BooleanType, FloatType}
import org.apache.spark.sql.util.CaseInsensitiveStringMap

import compat.Internals

/** Has an expression computed further down a plan, and carries its value back up as a column. */
object Sink {

  /** The plan with one more output, and that output. */
  type Sunk = Option[(LogicalPlan, Attribute)]

  /** Goes down while nodes only pass rows on. `bottom` decides at the first that does not. */
  def apply(plan: LogicalPlan, expression: Expression)(bottom: (LogicalPlan, Expression) => Sunk): Sunk =
    plan match {
      case project: Project =>
        val aliases = project.projectList.collect { case alias: Alias => alias.exprId -> alias.child }.toMap
        val inlined = expression.transformUp { case attribute: Attribute =>
          aliases.getOrElse(attribute.exprId, attribute)
        }
        if (!inlined.deterministic) None
        else
          apply(project.child, inlined)(bottom).map { case (child, value) =>
            (Project(project.projectList :+ value, child), value)
          }
      case _: Filter | _: Join | _: Sort | _: SubqueryAlias | _: GlobalLimit | _: LocalLimit =>
        intoChild(plan, expression)(bottom).map { case (node, value) =>
          (node, node.output.find(_.exprId == value.exprId).get)
        }
      case _ => bottom(plan, expression)
    }

  private def intoChild(node: LogicalPlan, expression: Expression)(
      bottom: (LogicalPlan, Expression) => Sunk
  ): Sunk = {
    val index = node.children.indexWhere(child =>
      expression.references.nonEmpty && expression.references.subsetOf(child.outputSet)
    )
    node.children.lift(index).flatMap(apply(_, expression)(bottom)).map { case (child, value) =>
      (node.withNewChildren(node.children.updated(index, child)), value)
    }
  }

  /** Replaces each of a node's `expressions` that can be sunk by its column. The output stays as it is. */
  def replace(node: LogicalPlan, expressions: Seq[Expression])(
      bottom: (LogicalPlan, Expression) => Sunk
  ): LogicalPlan = {
    val (widened, values) = expressions.distinct.foldLeft((node, Map.empty[Expression, Attribute])) {
      case ((current, values), expression) =>
        intoChild(current, expression)(bottom).fold((current, values)) { case (next, value) =>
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
  def hide(
      relation: DataSourceV2Relation,
      column: HiddenColumn.Builder
  ): (DataSourceV2Relation, Attribute) = {
    val name = LancetScanBuilder.HIDDEN + relation.options.size
    val attribute = AttributeReference(name, if (column.hasPredicate) BooleanType else FloatType)()
    val options = new JHashMap[String, String](relation.options.asCaseSensitiveMap)
    options.put(name, Base64.getEncoder.encodeToString(column.build.toByteArray))
    val widened = Internals.copy(relation) {
      case output: Seq[_] => output :+ attribute
      case _: CaseInsensitiveStringMap => new CaseInsensitiveStringMap(options)
    }
    (widened, attribute)
  }
}
