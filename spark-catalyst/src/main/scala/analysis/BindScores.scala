package io.lancet.spark.catalyst
package analysis

import java.util.Locale

import io.lancet.proto.HiddenColumn
import io.lancet.spark.LancetTable
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation

import compat.Internals
import expressions.{Constant, Search}

/** Decides which searches `_score` sums, before the optimiser moves or rewrites any filter. */
object BindScores {
  private val Name = "_score"

  /** A search, and the plan that its filter reads. */
  private type Scope = List[(Search, LogicalPlan)]

  def apply(plan: LogicalPlan): LogicalPlan =
    if (!plan.resolved) plan
    else {
      val lineage = new Lineage(plan)
      refuseStored(plan, AttributeSet.empty, lineage)
      if (plan.exists(scoreOf(_).nonEmpty)) new Binder(reads(plan, plan.outputSet), lineage).bind(plan, Nil)
      else plan
    }

  /**
   * The columns whose values matter. To sort or filter by one metadata column, Spark passes all of
   * them up through projections, and drops them afterwards.
   */
  private def reads(plan: LogicalPlan, wanted: AttributeSet): AttributeSet = plan match {
    case Project(list, child) =>
      val own = AttributeSet(list.filter {
        case attribute: Attribute => wanted.contains(attribute)
        case _ => true
      })
      own ++ reads(child, own)
    case _: Filter | _: Sort | _: GlobalLimit | _: LocalLimit | _: Offset | _: SubqueryAlias | _: Join |
        _: Window | _: Generate | _: Aggregate | _: RepartitionOperation | _: Sample | _: ResolvedHint =>
      plan.children.foldLeft(plan.references)(_ ++ reads(_, wanted ++ plan.references))
    case _ => plan.children.foldLeft(plan.references)((all, child) => all ++ reads(child, child.outputSet))
  }

  /** A table may store a `_score`, as a saved result does. Beside a search, the name could mean either. */
  private def refuseStored(plan: LogicalPlan, above: => AttributeSet, lineage: Lineage): Unit = {
    // `*` leaves no trace in the plan, but a statement without the name cannot have asked for it.
    lazy val named =
      if (plan.origin.sqlText.forall(_.toLowerCase(Locale.ROOT).contains(Name))) above ++ plan.references
      else above
    plan match {
      case _: RowLevelWrite =>
      case _ =>
        for {
          Filter(condition, child) <- Some(plan).collect { case filter: Filter => filter }.toSeq
          score <- child.output.filter(column => column.name.equalsIgnoreCase(Name) && named.contains(column))
          stored <- lineage.of(score, Seq(child)).flatten
          if stored.path.map(_.toLowerCase(Locale.ROOT)) == Seq(Name) && storesScore(stored.table)
          search <- searchesIn(condition)
          if Constant.unapply(search.query).nonEmpty
          if search.columns.flatMap(lineage.of(_, Seq(child))).flatten.exists(_.table eq stored.table)
        } throw Internals.analysisError(
          s"_score is ambiguous: ${stored.table.name} stores a column of that name, and the query searches it. " +
            "For the new scores use SEARCH(table, query); for the stored ones, rename the column in a subquery below the search"
        )
        plan.children.foreach(refuseStored(_, named, lineage))
    }
  }

  private def storesScore(table: LancetTable): Boolean =
    table.schema.fieldNames.exists(_.equalsIgnoreCase(Name))

  /** Asking for any metadata column puts all of them in the relation. */
  private def scoreOf(plan: LogicalPlan): Option[Attribute] = plan match {
    case LancetRelation(relation, table) if !storesScore(table) =>
      relation.output.find(_.name == Name)
    case _ => None
  }

  private def namesTable(plan: LogicalPlan): Boolean = plan match {
    case alias: SubqueryAlias => namesTable(alias.child)
    case other => other.isInstanceOf[LeafNode]
  }

  def searchesIn(condition: Expression): List[Search] = condition match {
    case search: Search => List(search)
    case _: And | _: Or => condition.children.toList.flatMap(searchesIn)
    case _ => Nil
  }

  /** Of those searches whose queries are constant and whose columns all have a `path`. */
  def sum(
      searches: Seq[Expression],
      path: Expression => Option[Seq[String]]
  ): Option[HiddenColumn.Builder] = {
    val messages = searches.collect {
      case search @ Search(_, columns, Constant(query), _, _, _, _, _) if columns.forall(path(_).nonEmpty) =>
        search.message(query, columns.flatMap(path(_)))
    }
    val score = messages.foldLeft(HiddenColumn.Score.newBuilder)(_ addSearches _)
    Some(HiddenColumn.newBuilder.setScore(score)).filter(_ => messages.nonEmpty)
  }

  def unscored(name: String): Exception = Internals.analysisError(
    s"$name needs a search of a Lance table's own columns, such as lance_match(body, 'text'), in the WHERE clause of the " +
      "SELECT that reads it or below, and not under NOT or CASE. Rows that GROUP BY, DISTINCT or UNION has merged have no " +
      "score; select it before that. The query must be constant; for one from another table, as with LATERAL, use SEARCH_JOIN or MATCH_JOIN"
  )

  private final class Binder(read: AttributeSet, lineage: Lineage) {
    def bind(plan: LogicalPlan, scope: Scope): LogicalPlan = plan match {
      case _ if namesTable(plan) =>
        plan
          .collectFirst { case relation: DataSourceV2Relation => relation }
          .flatMap(relation => scoreOf(relation).filter(read.contains).map(scored(plan, relation, _, scope)))
          .getOrElse(plan)
      case filter: Filter =>
        filter.mapChildren(bind(_, searchesIn(filter.condition).map((_, filter.child)) ::: scope))

      // Filters above these are HAVING, or belong to an outer query.
      case _: SubqueryAlias | _: Aggregate | _: Union | _: Distinct | _: CTERelationDef =>
        plan.mapChildren(bind(_, Nil))
      case _ => plan.mapChildren(bind(_, scope))
    }

    /** `named` is the relation with its aliases. A projection below them would hide its metadata columns. */
    private def scored(
        named: LogicalPlan,
        relation: DataSourceV2Relation,
        score: Attribute,
        scope: Scope
    ): LogicalPlan = {
      def path(column: Expression) = lineage.of(column, scope.map(_._2)) match {
        case Seq(Some(stored)) if relation.outputSet.contains(stored.attribute) => Some(stored.path)
        case _ => None
      }
      val hidden = sum(scope.map(_._1), path).getOrElse(throw unscored(s"_score of ${relation.table.name}"))
      // A fresh `_score` stays behind, for a later step of a DataFrame to bind in its own way.
      val others = Internals.copy(relation) { case _: Seq[_] =>
        relation.output.map(column => if (column.exprId == score.exprId) column.newInstance() else column)
      }
      val (widened, value) = Sink.hide(others, hidden)
      val renamed = named.output.map(column =>
        if (column.exprId == score.exprId) Alias(value, Name)(score.exprId, column.qualifier) else column
      )
      Project(renamed, named.transformUp { case _: DataSourceV2Relation => widened })
    }
  }
}
