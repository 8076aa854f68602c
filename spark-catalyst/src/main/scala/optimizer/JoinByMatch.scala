package io.lancet.spark.catalyst
package optimizer

import io.lancet.proto.{BoundCall, CorpusJob, Empty}
import io.lancet.spark.LancetTable
import io.lancet.spark.scan.LancetScanBuilder
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.optimizer.RewritePredicateSubquery
import org.apache.spark.sql.catalyst.planning.ExtractEquiJoinKeys
import org.apache.spark.sql.catalyst.plans._
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation
import org.apache.spark.sql.types.{BinaryType, LongType}

import analysis.{Found, LancetRelation, Lineage, SearchJoin, Sink}
import expressions.Search

/**
 * Plans a join on a search of one side's table, with a query from the other side, as MATCH_JOIN. A join that
 * has an equality too stays as it is: it is no nested loop, and may leave far fewer pairs to test.
 */
object JoinByMatch extends PredicateHelper {
  def apply(plan: LogicalPlan): LogicalPlan = plan.transformDown(byMatch.orElse {
    // Spark makes these joins too late for this rule.
    case step @ (_: Filter | _: Project)
        if step.expressions.exists(_.exists(own => own.isInstanceOf[Exists] && hasSearch(own))) =>
      val joined = RewritePredicateSubquery(step)
      Some(joined.transformDown(byMatch)).filterNot(_ fastEquals joined).getOrElse(step)
  })

  private def hasSearch(expression: Expression): Boolean = expression.exists(_.isInstanceOf[Search])

  private def byMatch: PartialFunction[LogicalPlan, LogicalPlan] = {
    case join @ Join(left, right, kind, Some(condition), _)
        if hasSearch(condition) && kind != FullOuter && join.deterministic && !join.isStreaming &&
          ExtractEquiJoinKeys.unapply(join).isEmpty =>
      val parts = splitConjunctivePredicates(condition)
      val plans = for {
        search <- parts.collect { case own: Search if own.analysers.nonEmpty => own }
        (side, rules) <- Seq((left, right), (right, left)) if canEvaluate(search.query, rules)
        texts <- Texts.of(search, side) if search.query.references.nonEmpty
        plan <- planned(join, texts, rules, parts.filterNot(_ eq search))
      } yield Project(join.output, plan)
      plans.headOption.getOrElse(join)
  }

  /** A side whose unmatched rows matter stays, and the pairs take the place of the other. */
  private def planned(
      join: Join,
      texts: Texts,
      rules: LogicalPlan,
      rest: Seq[Expression]
  ): Option[LogicalPlan] = {
    val (kept, kind) = join.joinType match {
      case _: InnerLike => (texts.plan, Inner)
      case RightOuter => (join.right, LeftOuter)
      case other => (join.left, other)
    }
    def joined(side: LogicalPlan, pairs: LogicalPlan, key: Expression) =
      Join(side, pairs, kind, Some(rest.foldLeft(key)(And)), JoinHint.NONE)
    val query = Cast(texts.search.query, BinaryType)
    if (kind == Inner && texts.isFetchable) Some(rest.foldRight(texts.pairs(rules, query))(Filter(_, _)))
    // A limit on the texts leaves few, and one on the rules could give others when they are read again.
    else if (kept.exists(_.isInstanceOf[GlobalLimit])) None
    else if (kept eq texts.plan)
      texts.addressed.map { case (side, address) =>
        val pairs = texts.addresses(rules, query)
        joined(side, pairs, EqualTo(address, pairs.output.head))
      }
    else
      Some(Alias(query, "__rule")()).filter(_ => texts.isFetchable).map { rule =>
        val (text, wanted) =
          (rule.toAttribute, rest.filter(canEvaluate(_, rules)).foldRight(rules)(Filter(_, _)))
        val distinct = Aggregate(Seq(text), Seq(text), Project(Seq(rule), wanted))
        joined(rules, texts.pairs(distinct, text), EqualTo(query, text))
      }
  }

  /** The side of a join that has the searched columns, which are those of one table. */
  private final class Texts(
      val search: Search,
      val plan: LogicalPlan,
      relation: DataSourceV2Relation,
      table: LancetTable,
      paths: Seq[Seq[String]]
  ) {
    private def isHidden(column: Attribute) = column.name.startsWith(LancetScanBuilder.HIDDEN)

    /** The table that a statement changes must keep its one scan. */
    private val onlySelects = (relation.table eq table) &&
      !plan.exists(step => !step.isInstanceOf[Project] && !step.isInstanceOf[Filter] && (step ne relation))

    /** The job can read all that the side gives. */
    val isFetchable: Boolean =
      onlySelects && !(plan.output ++ plan.collect { case own: Project => own.references }.flatten)
        .exists(isHidden)

    def addressed: Option[Sink.Sunk] =
      new Sink(Map.empty)({ case (own, _) if own eq relation => Some(Found.addressed(relation, "_rowaddr")) })
        .into(plan, Nil)
        .headOption

    private def job(rules: LogicalPlan, query: Expression)(columns: Seq[Attribute]): LogicalPlan = {
      val call = BoundCall.newBuilder.setSearch(search.message(null, paths))
      call.setJob(CorpusJob.newBuilder.setMatches(Empty.getDefaultInstance))
      val passing = addressed.filter(_ => onlySelects)
      val join = SearchJoin.over(table, call.build, Some(rules), Seq(Alias(query, "__text")()), passing)
      val asked =
        join.asked.zip(rules.output).map { case (own, named) => Alias(own, named.name)(named.exprId) }
      val version = table.resolve(relation.options.asCaseSensitiveMap)
      Project(columns ++ asked, join.copy(columns = columns, version = Some(version)))
    }

    /** With the columns of both sides. */
    def pairs(rules: LogicalPlan, query: Expression): LogicalPlan =
      SearchJoin.under(plan, rules.output)(columns => job(rules, query)(columns.filterNot(isHidden)))

    /** With the row's address, and then the rule's columns. */
    def addresses(rules: LogicalPlan, query: Expression): LogicalPlan =
      job(rules, query)(Seq(AttributeReference("_rowaddr", LongType, nullable = false)()))
  }

  private object Texts {
    def of(search: Search, side: LogicalPlan): Seq[Texts] = {
      val stored =
        search.columns.map(new Lineage(side).of(_, Seq(side))).collect { case Seq(Some(own)) => own }
      side.collect {
        case LancetRelation(relation, table)
            if stored.length == search.columns.length && stored
              .forall(own => relation.outputSet.contains(own.attribute)) =>
          new Texts(search, side, relation, table, stored.map(_.path))
      }
    }
  }
}
