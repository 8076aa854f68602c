package io.lancet.spark.catalyst
package analysis

import io.lancet.proto.HiddenColumn
import io.lancet.spark.LancetTable
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation
import org.apache.spark.sql.types.LongType

import compat.Internals

/** A table function's rows. `columns` are those of the table or its view, and addresses. `added` follow them. */
final case class Found(
    table: LancetTable,
    plan: LogicalPlan,
    columns: Seq[Attribute],
    added: Seq[Attribute] = Nil
) {
  def column(name: String): Attribute = columns.filter(_.name == name).last
  def address: Attribute = column("_rowaddr")
  def map(change: LogicalPlan => LogicalPlan): Found = copy(plan = change(plan))
  def where(condition: Option[Expression]): Found = map(plan => condition.fold(plan)(Filter(_, plan)))

  private def widened(widen: DataSourceV2Relation => Sink.Sunk): Sink.Sunk = {
    val sink = new Sink(new Lineage(plan).definitions)({
      case (LancetRelation(relation, own), _) if own eq table => Some(widen(relation))
    })
    val refusal =
      "the view merges its table's rows, as GROUP BY and UNION do; search the table, or use lance_match"
    sink.into(plan, Nil).headOption.getOrElse(throw Internals.analysisError(refusal))
  }

  def withAddress(name: String): Found = {
    val (wider, address) = widened(Found.addressed(_, name))
    copy(plan = wider, columns = columns :+ address)
  }

  /** Makes it the only added column. */
  def computing(hidden: HiddenColumn.Builder): Found = {
    val (wider, value) = widened(Sink.hide(_, hidden))
    copy(plan = wider, added = Seq(value))
  }

  /** By the last added column. */
  def page(direction: SortDirection, k: Int, offset: Int): Found = map { plan =>
    val order = Seq(SortOrder(added.last, direction, NullsLast, Nil), SortOrder(address, Ascending))
    val sorted =
      if (k + offset <= Found.MaxTopK) Sort(order, global = true, plan)
      else Sort(order, global = false, Repartition(1, shuffle = true, plan))
    // In this order, a projection that Spark moves in between does not keep the limit from the scan.
    val limited = Limit(Literal(k + offset), sorted)
    if (offset == 0) limited else Offset(Literal(offset), limited)
  }
}

object Found {

  /** Spark's top-k makes room for twice its limit at once. Past this one, a sort that can spill does the work. */
  val MaxTopK: Int = 1 << 20

  /** With `_rowaddr` or `_rowid`. */
  def addressed(relation: DataSourceV2Relation, name: String): Sink.Sunk = {
    val own = relation.output.find(_.name == name).getOrElse(AttributeReference(name, LongType, false)())
    (Internals.copy(relation) { case _: Seq[_] => (relation.output :+ own).distinct }, own)
  }
}
