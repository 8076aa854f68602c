package io.lancet.spark.catalyst
package analysis

import scala.collection.mutable.ArrayBuffer

import io.lancet.proto.Outline
import io.lancet.spark.Types
import org.apache.spark.sql.catalyst.analysis.{UnresolvedAttribute, UnresolvedFunction}
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.Cross
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.types.StructType

/** The part of a join's filter that uses the query's row. Spark computes each query's values, and Rust compares. */
object JoinFilter extends PredicateHelper {

  /** That part, and the rest. */
  def split(filter: Option[Expression]): (Option[Expression], Option[Expression]) = {
    val plain = filter.map(_.transformUp {
      case call: UnresolvedFunction if call.nameParts == Seq("between") =>
        And(
          GreaterThanOrEqual(call.children.head, call.children(1)),
          LessThanOrEqual(call.children.head, call.children(2))
        )
    })
    val (own, shared) = plain.toSeq
      .flatMap(splitConjunctivePredicates)
      .partition(_.exists {
        case name: UnresolvedAttribute => name.nameParts.head.equalsIgnoreCase("_query")
        case _ => false
      })
    (own.reduceOption(And), shared.reduceOption(And))
  }

  /** Stands for the queries until Spark has resolved the condition. */
  def pending(condition: Expression, queries: LogicalPlan, table: LogicalPlan): LogicalPlan =
    Filter(condition, Join(queries, table, Cross, None, JoinHint.NONE))

  private object Pending {
    def unapply(join: SearchJoin): Option[(SearchJoin, Expression, Join)] = join.children.headOption.collect {
      case filter @ Filter(condition, both: Join) if filter.resolved => (join, condition, both)
    }
  }

  def apply(plan: LogicalPlan): LogicalPlan = plan.resolveOperatorsUp { case Pending(join, condition, both) =>
    val (values, lineage) = (ArrayBuffer.empty[Alias], new Lineage(both.right))
    def outline(part: Expression): Outline.Builder =
      (Outline.newBuilder.setName(part.nodeName), lineage.of(part, Seq(both.right))) match {
        case (own, _) if part.references.subsetOf(both.left.outputSet) =>
          values += Alias(part, s"__value${values.length}")()
          own.setInput(values.last.name)
        case (own, Seq(Some(stored))) => own.setColumn(Types.path(stored.path: _*))
        case (own, _) =>
          if (part.isInstanceOf[Cast])
            own.setTarget(Types.toFields(new StructType().add("", part.dataType)).get(0))
          part.children.foldLeft(own)((all, child) => all.addOperands(outline(child)))
      }
    val (own, queries) = (outline(condition).build, Project(both.left.output ++ values, both.left))
    val all = join.values ++ values.map(_.toAttribute)
    join.copy(values = all, children = join.children.updated(0, queries), condition = Some(own))
  }
}
