package io.lancet.spark.catalyst
package analysis

import io.lancet.proto.{BoundCall, Outline, TableRef}
import io.lancet.spark.LancetTable
import org.apache.spark.sql.catalyst.analysis.MultiInstanceRelation
import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeSet}
import org.apache.spark.sql.catalyst.plans.logical.{LogicalPlan, Statistics}

/**
 * The best rows of a table for each query. The first child has each query's whole row, and then its values.
 * A second, if there is a filter, has the addresses of the rows that pass it.
 *
 * `added` are the query's row, the measures, the rank, and perhaps the parts of the score.
 */
final case class SearchJoin(
    table: LancetTable,
    call: BoundCall,
    columns: Seq[Attribute],
    added: Seq[Attribute],
    inputs: Seq[Attribute],
    children: Seq[LogicalPlan],
    version: Option[TableRef] = None,
    condition: Option[Outline] = None
) extends LogicalPlan
    with MultiInstanceRelation {

  override def output: Seq[Attribute] = columns ++ added
  override def producedAttributes: AttributeSet = outputSet

  /** The call holds credentials. */
  override def stringArgs: Iterator[Any] = Iterator(table.name, output)

  /** Spark's guess is the size of the queries, and it would broadcast the result. */
  override def stats: Statistics = Statistics(BigInt(Long.MaxValue))

  override def newInstance(): SearchJoin =
    copy(columns = columns.map(_.newInstance()), added = added.map(_.newInstance()))

  override protected def withNewChildrenInternal(children: IndexedSeq[LogicalPlan]): SearchJoin =
    copy(children = children)
}
