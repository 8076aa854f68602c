package io.lancet.spark.catalyst
package analysis

import io.lancet.proto.{BoundCall, HiddenColumn, Predicate}
import io.lancet.spark.LancetTable
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.analysis.UnresolvedAttribute
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.FullOuter
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation
import org.apache.spark.sql.types._

import compat.Internals
import expressions.EitherSide

object SearchPlan {

  /** Spark's top-k makes room for twice its limit at once. Past this one, a sort that can spill does the work. */
  val MaxTopK: Int = 1 << 20
}

/** Spells a table function with the ordinary relation, its hidden columns, and Spark's operators. */
final class SearchPlan(session: SparkSession, table: LancetTable, call: BoundCall) {
  private val parser = session.sessionState.sqlParser
  private val rowId = if (call.getWithRowId) Seq("_rowid") else Nil
  private val returned = Seq.tabulate(call.getColumnsCount)(call.getColumns)

  /** Rows of the table, with a score or a distance. `columns` are the stored ones and their addresses. */
  private final class Found(val plan: LogicalPlan, val columns: Seq[Attribute], val measure: Attribute) {
    def column(name: String): Attribute = columns.find(_.name == name).get
    def address: Attribute = column("_rowaddr")
    def map(change: LogicalPlan => LogicalPlan): Found = new Found(change(plan), columns, measure)
  }

  def build(queries: Option[LogicalPlan]): LogicalPlan =
    if (call.hasQueryColumn) join(queries.getOrElse(session.table(call.getQueries).queryExecution.analyzed))
    else if (!call.hasNearest) single(byScore(call.getK, call.getOffset), "_score")
    else if (!call.hasSearch) single(byDistance(call.getK, call.getOffset), "_distance")
    else hybrid(byDistance(call.getCandidates, 0), byScore(call.getCandidates, 0))

  private def relation(): DataSourceV2Relation = {
    val plain = DataSourceV2Relation.create(table, None, None)
    val addresses = ("_rowaddr" +: rowId).map(AttributeReference(_, LongType, nullable = false)())
    Internals.copy(plain) { case _: Seq[_] => plain.output ++ addresses }
  }

  private def filtered(before: Boolean)(plan: LogicalPlan): LogicalPlan =
    if (call.hasFilter && call.getPrefilter == before) Filter(parser.parseExpression(call.getFilter), plan)
    else plan

  private def page(best: SortOrder, address: Attribute, k: Int, offset: Int)(
      plan: LogicalPlan
  ): LogicalPlan = {
    val order = Seq(best, SortOrder(address, Ascending))
    val sorted =
      if (k + offset <= SearchPlan.MaxTopK) Sort(order, global = true, plan)
      else Sort(order, global = false, Repartition(1, shuffle = true, plan))
    // In this order, a projection that Spark moves in between does not keep the limit from the scan.
    val limited = Limit(Literal(k + offset), sorted)
    if (offset == 0) limited else Offset(Literal(offset), limited)
  }

  private def byScore(k: Int, offset: Int): Found = {
    val (plain, search) = (relation(), call.getSearch)
    val (matching, matches) =
      Sink.hide(plain, HiddenColumn.newBuilder.setPredicate(Predicate.newBuilder.setSearch(search)))
    val (scored, score) =
      Sink.hide(matching, HiddenColumn.newBuilder.setScore(HiddenColumn.Score.newBuilder.addSearches(search)))
    val found = new Found(filtered(before = true)(Filter(matches, scored)), plain.output, score)
    if (call.hasK) found.map(page(SortOrder(score, Descending), found.address, k, offset)) else found
  }

  /** The test for NULL comes after the limit, which Spark would otherwise not push. */
  private def byDistance(k: Int, offset: Int): Found = {
    val plain = relation()
    val (measured, distance) = Sink.hide(plain, HiddenColumn.newBuilder.setDistance(call.getNearest))
    val found = new Found(filtered(before = true)(measured), plain.output, distance)
    found
      .map(page(SortOrder(distance, Ascending, NullsLast, Nil), found.address, k, offset))
      .map(Filter(IsNotNull(distance), _))
  }

  private def result(found: Found, appended: Seq[NamedExpression]): LogicalPlan = Project(
    returned.map(found.column) ++ appended ++ rowId.map(found.column),
    filtered(before = false)(found.plan)
  )

  private def single(found: Found, name: String): LogicalPlan =
    result(found, Seq(Alias(found.measure, name)()))

  private def hybrid(near: Found, text: Found): LogicalPlan = {
    val sides = Seq(near -> Ascending, text -> Descending)
    val ranked = sides.zipWithIndex.map { case ((side, direction), index) =>
      // One partition, since no measure is NULL. Spark warns of a window without any.
      val order = Seq(SortOrder(side.measure, direction), SortOrder(side.address, Ascending))
      val window = WindowSpecDefinition(Seq(IsNull(side.measure)), order, UnspecifiedFrame)
      val rank = Alias(WindowExpression(RowNumber(), window), s"__rank_$index")()
      Project(side.columns :+ side.measure :+ rank, side.plan)
    }
    val both =
      Join(ranked.head, ranked.last, FullOuter, Some(EqualTo(near.address, text.address)), JoinHint.NONE)
    val shares = sides.indices.map(index => s"coalesce(1D / (__rank_$index - 1 + ${call.getRrfK}D), 0D)")
    val relevance =
      Alias(parser.parseExpression(shares.mkString("CAST(", " + ", " AS FLOAT)")), "_relevance_score")()
    val columns = near.columns.zip(text.columns).map { case (one, other) =>
      Alias(EitherSide(Seq(one, other).map(_.withNullability(true))), one.name)()
    }
    val measures = Seq(near.measure, text.measure)
    val sum = UnresolvedAttribute.quoted(relevance.name)
    val kept = columns.filterNot(_.name.equalsIgnoreCase(relevance.name))
    val fused = new Found(Project((kept ++ measures) :+ relevance, both), kept.map(_.toAttribute), sum)
    result(
      fused.map(page(SortOrder(sum, Descending), fused.address, call.getK, call.getOffset)),
      Seq(Alias(near.measure, "_distance")(), Alias(text.measure, "_score")(), sum)
    )
  }

  private def join(queries: LogicalPlan): LogicalPlan = {
    val path = Seq.tabulate(call.getQueryColumn.getNamesCount)(call.getQueryColumn.getNames)
    def refuse(problem: String): Nothing =
      throw Internals.analysisError(s"SEARCH_JOIN: the query column ${path.mkString(".")} $problem")
    val column = queries.resolve(path, session.sessionState.conf.resolver).getOrElse {
      refuse(s"is not among those of the queries: ${queries.output.map(_.name).mkString(", ")}")
    }
    val plain = column.transformUp { case alias: Alias => alias.child }
    val value = column.dataType match {
      case _: StringType | NullType if call.hasSearch => Cast(plain, StringType)
      case ArrayType(_: NumericType, _) if call.hasNearest => Cast(plain, ArrayType(FloatType))
      case other =>
        refuse(s"must be ${if (call.hasSearch) "STRING" else "an array of numbers"}, not ${other.sql}")
    }
    val row = CreateNamedStruct(queries.output.flatMap(field => Seq(Literal(field.name), field)))
    val asked = Project(Seq(Alias(value, "value")(), Alias(row, "row")()), queries)
    val allowed = Some(relation()).filter(_ => call.hasFilter).map { rows =>
      Project(rows.output.filter(_.name == "_rowaddr"), filtered(before = true)(rows))
    }
    val stored = relation().output
    val columns = (returned ++ rowId).flatMap(name => stored.find(_.name == name))
    val added = Seq(
      "_query" -> row.dataType,
      (if (call.hasSearch) "_score" else "_distance") -> FloatType,
      "_rank" -> IntegerType
    ).map { case (name, dataType) => AttributeReference(name, dataType, nullable = false)() }
    val children = asked +: allowed.toSeq
    val (own, ids) = columns.splitAt(returned.length)
    Project(
      own ++ added ++ ids,
      SearchJoin(table, call, columns, added, children.flatMap(_.output), children)
    )
  }
}
