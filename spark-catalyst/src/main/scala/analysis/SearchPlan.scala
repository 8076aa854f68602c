package io.lancet.spark.catalyst
package analysis

import io.lancet.proto.{BoundCall, ColumnPath, HiddenColumn, Predicate}
import io.lancet.spark.{LancetTable, Types}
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

/** Spells a table function with the ordinary relation or a view of it, hidden columns, and Spark's operators. */
final class SearchPlan(
    session: SparkSession,
    table: LancetTable,
    view: Option[LogicalPlan],
    call: BoundCall,
    refuse: String => Nothing
) {
  private val parser = session.sessionState.sqlParser
  private val rowId = if (call.getWithRowId) Seq("_rowid") else Nil
  private val returned = Seq.tabulate(call.getColumnsCount)(call.getColumns)
  private val filter = if (call.hasFilter) Some(parser.parseExpression(call.getFilter)) else None

  /** `columns` are those of the table or the view, and their addresses. `measures` are to be appended. */
  private case class Found(plan: LogicalPlan, columns: Seq[Attribute], measures: Seq[Attribute] = Nil) {
    def column(name: String): Attribute = columns.reverse.find(_.name == name).get
    def address: Attribute = column("_rowaddr")
    def map(change: LogicalPlan => LogicalPlan): Found = copy(plan = change(plan))

    /** With one more output, which the table gives. */
    def widened(widen: DataSourceV2Relation => Sink.Sunk): (Found, Attribute) = {
      val sink = new Sink(new Lineage(plan).definitions)({
        case (LancetRelation(relation, own), _) if own eq table => Some(widen(relation))
      })
      val (wider, value) = sink.into(plan, Nil).headOption.getOrElse {
        refuse(
          "the view merges its table's rows with others, as GROUP BY and UNION do; search the table, or use lance_match"
        )
      }
      (copy(plan = wider), value)
    }
  }

  def build(queries: => LogicalPlan): LogicalPlan = {
    val (k, offset, isJoin) = (call.getK, call.getOffset, call.hasTextColumn || call.hasVectorColumn)
    val isTooRich = (isJoin || call.hasFusion) && view.exists(_.exists {
      case _: Project | _: Filter | _: SubqueryAlias | _: View | _: DataSourceV2Relation => false
      case _ => true
    })
    if (isTooRich)
      refuse("this search needs a view that only selects and filters one table; join the result instead")
    val names = Seq.tabulate(call.getMeasuresCount)(call.getMeasures(_).getName)
    def named(found: Found) =
      result(found, found.measures.zip(names).map { case (own, name) => Alias(own, name)() })
    if (!call.getQueries.isEmpty) Some(join(queries, k)).map(found => result(found, found.measures)).get
    else if (isJoin) {
      val found = join(queries, k + offset)
      named(
        found
          .map(page(SortOrder(found.measures.last, Ascending), found.address, k, offset))
          .copy(measures = found.measures.tail)
      )
    } else if (call.hasFusion)
      named(hybrid(byDistance(call.getFusion.getCandidates, 0), byScore(call.getFusion.getCandidates, 0)))
    else named(if (call.hasSearch) byScore(k, offset) else byDistance(k, offset))
  }

  private def source(): Found = {
    val plain = view.getOrElse(DataSourceV2Relation.create(table, None, None))
    ("_rowaddr" +: rowId).foldLeft(Found(plain, plain.output)) { (found, name) =>
      val (wider, address) = found.widened { relation =>
        val own = relation.output
          .find(_.name == name)
          .getOrElse(AttributeReference(name, LongType, nullable = false)())
        (Internals.copy(relation) { case _: Seq[_] => (relation.output :+ own).distinct }, own)
      }
      wider.copy(columns = found.columns :+ address)
    }
  }

  private def filtered(before: Boolean)(plan: LogicalPlan): LogicalPlan =
    filter.filter(_ => call.getPrefilter == before).fold(plan)(Filter(_, plan))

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
    val (matching, matches) =
      source().widened(
        Sink.hide(_, HiddenColumn.newBuilder.setPredicate(Predicate.newBuilder.setSearch(call.getSearch)))
      )
    val sum = HiddenColumn.Score.newBuilder.addSearches(call.getSearch)
    val (scored, score) = matching.widened(Sink.hide(_, HiddenColumn.newBuilder.setScore(sum)))
    val found = scored.copy(measures = Seq(score)).map(Filter(matches, _)).map(filtered(before = true))
    if (call.hasK) found.map(page(SortOrder(score, Descending), found.address, k, offset)) else found
  }

  /** The test for NULL comes after the limit, which Spark would otherwise not push. */
  private def byDistance(k: Int, offset: Int): Found = {
    val (found, distance) =
      source().widened(Sink.hide(_, HiddenColumn.newBuilder.setDistance(call.getNearest)))
    found
      .copy(measures = Seq(distance))
      .map(filtered(before = true))
      .map(page(SortOrder(distance, Ascending, NullsLast, Nil), found.address, k, offset))
      .map(Filter(IsNotNull(distance), _))
  }

  private def result(found: Found, appended: Seq[NamedExpression]): LogicalPlan = Project(
    returned.map(found.column) ++ appended ++ rowId.map(found.column),
    filtered(before = false)(found.plan)
  )

  private def hybrid(near: Found, text: Found): Found = {
    val fusion = call.getFusion
    val Seq(left, right) = Seq(near -> Ascending, text -> Descending).map { case (side, direction) =>
      // One partition, since no measure is NULL. Spark warns of a window without any.
      val order = Seq(SortOrder(side.measures.head, direction), SortOrder(side.address, Ascending))
      val window = WindowSpecDefinition(Seq(IsNull(side.measures.head)), order, UnspecifiedFrame)
      val rank = Alias(WindowExpression(RowNumber(), window), s"__rank_${direction.sql}")()
      // The two sides of a view have the same attributes.
      val columns = side.columns.map(column => Alias(column, column.name)())
      Found(Project(columns ++ side.measures :+ rank, side.plan), columns.map(_.toAttribute))
    }
    val both =
      Join(left.plan, right.plan, FullOuter, Some(EqualTo(left.address, right.address)), JoinHint.NONE)
    val shares = Seq(fusion.getVectorWeight -> "ASC", fusion.getTextWeight -> "DESC").map {
      case (weight, side) =>
        s"coalesce(${weight}D / (__rank_$side - 1 + ${fusion.getRrfK}D), 0D)"
    }
    val relevance =
      Alias(parser.parseExpression(shares.mkString("CAST(", " + ", " AS FLOAT)")), "__relevance")()
    val columns = left.columns.zip(right.columns).map { case (one, other) =>
      Alias(EitherSide(Seq(one, other).map(_.withNullability(true))), one.name)()
    }
    val (measures, sum) = (near.measures ++ text.measures, UnresolvedAttribute.quoted(relevance.name))
    val fused =
      Found(Project((columns ++ measures) :+ relevance, both), columns.map(_.toAttribute), measures :+ sum)
    fused.map(page(SortOrder(sum, Descending), fused.address, call.getK, call.getOffset))
  }

  private def input(queries: LogicalPlan, name: String, path: ColumnPath): Alias = {
    val names = Seq.tabulate(path.getNamesCount)(path.getNames)
    def wrong(problem: String): Nothing = refuse(s"the query column ${names.mkString(".")} $problem")
    val column = queries.resolve(names, session.sessionState.conf.resolver).getOrElse {
      wrong(s"is not among those of the queries: ${queries.output.map(_.name).mkString(", ")}")
    }
    val plain = column.transformUp { case alias: Alias => alias.child }
    val value = (name, column.dataType) match {
      case ("text", _: StringType | NullType) => Cast(plain, BinaryType)
      case ("vector", ArrayType(_: NumericType, _)) => Cast(plain, ArrayType(FloatType))
      case (_, other) =>
        wrong(s"must be ${if (name == "text") "STRING" else "an array of numbers"}, not ${other.sql}")
    }
    Alias(value, s"__$name")()
  }

  /** Its measures begin with the query's row, and end with the rank. */
  private def join(queries: LogicalPlan, k: Int): Found = {
    val paths =
      Seq("text" -> call.getTextColumn, "vector" -> call.getVectorColumn).filter(_._2.getNamesCount > 0)
    val row =
      Alias(CreateNamedStruct(queries.output.flatMap(field => Seq(Literal(field.name), field))), "_query")()
    val asked = Project(row +: paths.map { case (name, path) => input(queries, name, path) }, queries)
    val (own, shared) = JoinFilter.split(filter.filter(_ => call.getPrefilter))
    val allowed =
      Some(source()).filter(rows => shared.nonEmpty || rows.plan.exists(_.isInstanceOf[Filter])).map { rows =>
        Project(Seq(rows.address), shared.fold(rows.plan)(Filter(_, rows.plan)))
      }
    val measures = Types
      .toSpark(call.getMeasuresList)
      .map(own => AttributeReference(own.name, own.dataType, own.nullable)())
    val added =
      AttributeReference("_query", row.dataType, nullable = false)() +: measures :+ AttributeReference(
        "_rank",
        IntegerType,
        nullable = false
      )()
    val children = own.fold[LogicalPlan](asked)(JoinFilter.pending(_, asked, source().plan)) +: allowed.toSeq
    val inputs = asked.output ++ allowed.toSeq.flatMap(_.output)
    // A view's filters are among the allowed rows, and its columns are made of the winners.
    source()
      .copy(measures = added)
      .map(_.transformUp {
        case relation: DataSourceV2Relation =>
          SearchJoin(table, call.toBuilder.setK(k max 1).build, relation.output, added, inputs, children)
        case Project(list, child) => Project(list ++ added, child)
        case other => other.children.head
      })
  }
}
