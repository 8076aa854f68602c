package io.lancet.spark.catalyst
package analysis

import io.lancet.proto.HiddenColumn
import io.lancet.spark.scan.LancetScanBuilder
import org.apache.spark.sql.catalyst.analysis.{Star, UnresolvedAttribute}
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.trees.TreeNodeTag
import org.apache.spark.sql.internal.SQLConf

import compat.Internals
import expressions.{ColumnPath, Explain, Scanned, Score}

/** Fetches `_score` from below the views and joins that hide a table's own, and its parts for `lance_explain`. */
object CarryScores {
  private val Tried = TreeNodeTag[Unit]("lancet_score_tried")

  /** Claims each `_score` that Spark could not resolve. A node's input may be new to Spark, so it gets another round. */
  def claim(plan: LogicalPlan): LogicalPlan = plan.resolveOperatorsUp {
    case node if !node.resolved && node.childrenResolved && node.expressions.exists(_.exists(isScore)) =>
      val isDue = node.getTagValue(Tried).nonEmpty || node.children.forall(_.analyzed)
      val isReady = !node.expressions.exists(_.exists(_.isInstanceOf[Star]))
      if (isReady) node.setTagValue(Tried, ())
      val hasTable =
        node.exists(own => LancetRelation.unapply(own).nonEmpty || own.isInstanceOf[CTERelationRef])
      def claimed(expression: Expression) = expression.transformUp {
        case name: UnresolvedAttribute
            if isScore(name) && node.resolveChildren(name.nameParts, SQLConf.get.resolver).isEmpty =>
          Score(name.nameParts.init.lastOption)
      }
      val isNamed = node.isInstanceOf[Project] || node.isInstanceOf[Aggregate]
      if (!isDue || !isReady || !hasTable) node
      else
        node.mapExpressions(claimed(_) match {
          case score: Score if isNamed => Alias(score, "_score")(); case other => other
        })
  }

  private def isScore(expression: Expression): Boolean =
    Some(expression)
      .collect { case name: UnresolvedAttribute => name.nameParts.last }
      .exists(_.equalsIgnoreCase("_score"))

  def apply(plan: LogicalPlan): LogicalPlan = {
    def everywhere[T](find: PartialFunction[LogicalPlan, T]) = plan.collectWithSubqueries(find)
    // A subquery is analysed alone first, without the common table expressions around it.
    def isWhole =
      everywhere { case own: CTERelationRef => own.cteId }.forall(new Lineage(plan).definitions.contains)
    if (!plan.resolved || everywhere { case node if scanned(node).nonEmpty => node }.isEmpty || !isWhole) plan
    else
      replace(
        replace(plan, { case (node, own: Score, tables) => score(node, own, tables) }),
        { case (node, Explain(score), tables) =>
          explanations(tables).below(node, score).headOption.getOrElse {
            throw Internals.analysisError(
              "lance_explain takes a search's _score as it is, and none that was stored, computed or aggregated"
            )
          }
        }
      )
  }

  private def scanned(node: LogicalPlan): Seq[Expression] = node.expressions.flatMap(_.collect {
    case own: Scanned => own
  })

  /** `sink` also gets the common table expressions, with their own values replaced already. */
  private def replace(
      plan: LogicalPlan,
      sink: PartialFunction[(LogicalPlan, Expression, Map[Long, LogicalPlan]), Sink.Sunk]
  ): LogicalPlan = {
    var definitions = Map.empty[Long, LogicalPlan]
    plan.transformUpWithSubqueries {
      case definition: CTERelationDef => definitions += definition.id -> definition.child; definition
      case node => Sink.replace(node, scanned(node))((current, own) => sink.lift((current, own, definitions)))
    }
  }

  private def score(node: LogicalPlan, score: Score, definitions: Map[Long, LogicalPlan]): Sink.Sunk = {
    val sink = new Sink(definitions, BindScores.searchesIn)({ case (LancetRelation(relation, _), searches) =>
      BindScores.sum(searches, ColumnPath.in(relation.output, _)).map(Sink.hide(relation, _))
    })
    sink.below(node, Nil, score.table) match {
      case Seq(only) => only
      case Seq() => throw BindScores.unscored(score.table.fold("_score")(_ + "._score"))
      case _ =>
        throw Internals.analysisError(
          "_score is ambiguous: several tables are searched; name one, as in a._score"
        )
    }
  }

  private def explanations(definitions: Map[Long, LogicalPlan]) = new Sink(definitions)({
    case (LancetRelation(relation, _), Seq(score)) =>
      val option =
        ColumnPath.in(relation.output, score).flatMap(path => Option(relation.options.get(path.head)))
      option.map(LancetScanBuilder.definition).filter(_.hasScore).map { hidden =>
        Sink.hide(relation, HiddenColumn.newBuilder.setExplanation(hidden.getScore))
      }
    case (join: SearchJoin, Seq(score)) if ColumnPath.in(join.added, score).contains(Seq("_score")) =>
      val parts = AttributeReference("parts", Explain(Nil).dataType)()
      Some(
        Sink.last(if (join.added.last.name == parts.name) join else join.copy(added = join.added :+ parts))
      )
  })
}
