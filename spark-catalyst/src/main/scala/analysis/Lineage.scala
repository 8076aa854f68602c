package io.lancet.spark.catalyst
package analysis

import io.lancet.spark.LancetTable
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical._

import expressions.{ColumnPath, EitherSide}

/** A column of a Lancet table. */
final case class Stored(table: LancetTable, attribute: Attribute, below: Seq[String]) {
  def path: Seq[String] = attribute.name +: below
}

/** Follows a column down through projections, joins, views, common table expressions and unions. */
final class Lineage(root: LogicalPlan) {
  lazy val definitions: Map[Long, LogicalPlan] = root.collectWithSubqueries {
    case definition: CTERelationDef => definition.id -> definition.child
  }.toMap

  /**
   * One entry for each branch of a union: `None` for text that no Lancet table stores as it is. No
   * entry at all if the column comes from a query around `root`.
   */
  def of(expression: Expression, inputs: Seq[LogicalPlan], below: Seq[String] = Nil): Seq[Option[Stored]] =
    expression match {
      case ColumnPath(attribute, names) =>
        inputs.find(_.outputSet.contains(attribute)).toSeq.flatMap(inside(_, attribute, names ++ below))
      case either: EitherSide => of(either.children.head, inputs, below)
      case _ => Seq(None)
    }

  private def inside(plan: LogicalPlan, attribute: Attribute, below: Seq[String]): Seq[Option[Stored]] = {
    lazy val position = plan.output.indexWhere(_.exprId == attribute.exprId)
    def alongside(other: LogicalPlan) = inside(other, other.output(position), below)
    plan match {
      case LancetRelation.Rows(table) =>
        val isOfCommit = table.info.getChanges && position >= table.schema.length - 3
        Seq(Some(Stored(table, plan.output(position), below)).filterNot(_ => isOfCommit))
      case join: SearchJoin =>
        Seq((join.columns ++ join.partners).lift(position).map(Stored(join.table, _, below)))
      case union: Union => union.children.flatMap(alongside)
      case reference: CTERelationRef => definitions.get(reference.cteId).toSeq.flatMap(alongside)
      case _ =>
        plan.expressions.collectFirst {
          case alias: Alias if alias.exprId == attribute.exprId => alias.child
        } match {
          case Some(source) => of(source, plan.children, below)
          case None if plan.children.exists(_.outputSet.contains(attribute)) =>
            of(attribute, plan.children.filterNot(_.isInstanceOf[CTERelationDef]), below)
          case None => Seq(None)
        }
    }
  }
}
