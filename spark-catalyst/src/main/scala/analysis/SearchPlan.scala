package io.lancet.spark.catalyst
package analysis

import io.lancet.proto.{BoundCall, HiddenColumn, Predicate}
import io.lancet.spark.LancetTable
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.analysis.UnresolvedAttribute
import org.apache.spark.sql.catalyst.expressions.{Predicate => _, _}
import org.apache.spark.sql.catalyst.plans.FullOuter
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation

import compat.Internals
import expressions.EitherSide

/** Spells a table function with the ordinary relation or a view of it, hidden columns, and Spark's operators. */
final class SearchPlan(
    session: SparkSession,
    table: LancetTable,
    view: Option[LogicalPlan],
    call: BoundCall
) {
  private val parser = session.sessionState.sqlParser
  private val rowId = if (call.getWithRowId) Seq("_rowid") else Nil
  private val filter = if (call.hasFilter) Some(parser.parseExpression(call.getFilter)) else None
  private val (before, after) = if (call.getPrefilter) (filter, None) else (None, filter)

  private val isJoin = call.hasTextColumn || call.hasVectorColumn
  private val returned = Seq.tabulate(call.getColumnsCount)(call.getColumns)

  def build(queries: => LogicalPlan): LogicalPlan = {
    view
      .filter(_ => isJoin || call.hasFusion || call.hasJob)
      .foreach(_.foreach {
        case _: Project | _: Filter | _: SubqueryAlias | _: View | _: DataSourceV2Relation =>
        case _ =>
          throw Internals
            .analysisError("this search needs a view that only selects and filters; join its result instead")
      })
    if (call.hasJob && !isJoin) SearchJoin.alone(() => source(), call, filter, returned ++ rowId)
    else searching(queries)
  }

  private def searching(queries: => LogicalPlan): LogicalPlan = {
    val (k, offset) = (call.getK, call.getOffset)
    lazy val join = SearchJoin.of(() => source(), call, queries, before)
    val found =
      if (!call.getQueries.isEmpty) join
      else if (isJoin) join.page(Ascending, k, offset).copy(added = join.added.tail.init)
      else if (call.hasFusion) hybrid(call.getFusion.getCandidates).page(Descending, k, offset)
      else if (call.hasSearch) byScore(k, offset)
      else byDistance(k, offset)
    val named =
      if (isJoin) found.added
      else found.added.zipWithIndex.map { case (own, at) => Alias(own, call.getMeasures(at).getName)() }
    Project(returned.map(found.column) ++ named ++ rowId.map(found.column), found.where(after).plan)
  }

  /** With attributes of its own. Spark 4.0 cannot renew those of a joined plan whose filter is unresolved. */
  private def renewed(plan: LogicalPlan): LogicalPlan =
    session.sessionState.analyzer.execute(Join(plan, plan, FullOuter, None, JoinHint.NONE)).children.last

  private def source(): Found = {
    val plain = view.fold[LogicalPlan](DataSourceV2Relation.create(table, None, None))(renewed)
    ("_rowaddr" +: rowId).foldLeft(Found(table, plain, plain.output))(_ withAddress _)
  }

  private def byScore(k: Int, offset: Int): Found = {
    val (test, sum) = (
      Predicate.newBuilder.setSearch(call.getSearch),
      HiddenColumn.Score.newBuilder.addSearches(call.getSearch)
    )
    val tested = source().computing(HiddenColumn.newBuilder.setPredicate(test))
    val found =
      tested.computing(HiddenColumn.newBuilder.setScore(sum)).where(tested.added.headOption).where(before)
    if (call.hasK) found.page(Descending, k, offset) else found
  }

  /** The test for NULL comes after the limit, which Spark would otherwise not push. */
  private def byDistance(k: Int, offset: Int): Found = {
    val found = source().computing(HiddenColumn.newBuilder.setDistance(call.getNearest))
    found.where(before).page(Ascending, k, offset).where(found.added.headOption.map(IsNotNull))
  }

  private def ranked(side: Found, direction: SortDirection, name: String): Found = {
    // One partition, since no measure is NULL. Spark warns of a window without any.
    val order = Seq(SortOrder(side.added.head, direction), SortOrder(side.address, Ascending))
    val window = WindowSpecDefinition(Seq(IsNull(side.added.head)), order, UnspecifiedFrame)
    val rank = Alias(WindowExpression(RowNumber(), window), name)()
    side.map(Project(side.columns ++ side.added :+ rank, _))
  }

  private def hybrid(candidates: Int): Found = {
    val near = ranked(byDistance(candidates, 0), Ascending, "__near")
    val text = ranked(byScore(candidates, 0), Descending, "__text")
    val both = Join(near.plan, text.plan, FullOuter, Some(EqualTo(near.address, text.address)), JoinHint.NONE)
    def share(weight: Double, rank: String) =
      s"coalesce(${weight}D / ($rank - 1 + ${call.getFusion.getRrfK}D), 0D)"
    val shares =
      s"${share(call.getFusion.getVectorWeight, "__near")} + ${share(call.getFusion.getTextWeight, "__text")}"
    val relevance = Alias(parser.parseExpression(s"CAST($shares AS FLOAT)"), "__relevance")()
    val columns = near.columns.zip(text.columns).map { case (one, other) =>
      Alias(EitherSide(Seq(one, other).map(_.withNullability(true))), one.name)()
    }
    val measures = near.added ++ text.added
    val sum = UnresolvedAttribute.quoted(relevance.name)
    Found(table, Project(columns ++ measures :+ relevance, both), columns.map(_.toAttribute), measures :+ sum)
  }
}
