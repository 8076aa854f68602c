package io.lancet.spark.catalyst
package analysis

import io.lancet.proto.{BoundCall, ColumnPath, Outline, TableRef}
import io.lancet.spark.{LancetTable, Types}
import org.apache.spark.sql.catalyst.analysis.MultiInstanceRelation
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.types._

import compat.Internals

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

object SearchJoin {

  /** Each call of `source` gives the rows of the table, or of a view that only selects and filters. */
  def of(source: () => Found, call: BoundCall, queries: LogicalPlan, filter: Option[Expression]): Found = {
    val paths = Seq("__text" -> call.getTextColumn, "__vector" -> call.getVectorColumn)
    val values = paths.collect { case (name, path) if path.getNamesCount > 0 => input(queries, name, path) }
    val row = CreateNamedStruct(queries.output.flatMap(field => Seq(Literal(field.name), field)))
    val asked = Project(Alias(row, "_query")() +: values, queries)
    val (own, shared) = JoinFilter.split(filter)
    val passing = Seq(source().where(shared)).filter(_.plan.exists(_.isInstanceOf[Filter]))
    val first = own.fold[LogicalPlan](asked)(JoinFilter.pending(_, asked, source().plan))
    val children = first +: passing.map(rows => Project(Seq(rows.address), rows.plan))
    val fields = StructField("_query", row.dataType, false) +: Types.toSpark(call.getMeasuresList)
    val added = (fields :+ StructField("_rank", IntegerType, false)).map(own =>
      AttributeReference(own.name, own.dataType, own.nullable)()
    )
    val (rows, inputs) = (source().copy(added = added), asked.output ++ passing.map(_.address))
    // A view's filters are among those of the passing rows, and its columns are made of the winners.
    rows.map(_.transformUp {
      case relation: LeafNode => SearchJoin(rows.table, call, relation.output, added, inputs, children)
      case Project(list, child) => Project(list ++ added, child)
      case Filter(_, child) => child
    })
  }

  private def input(queries: LogicalPlan, name: String, path: ColumnPath): Alias = {
    val names = Seq.tabulate(path.getNamesCount)(path.getNames)
    def refuse(problem: String): Nothing =
      throw Internals.analysisError(s"the query column ${names.mkString(".")} $problem")
    val column = queries.resolve(names, SQLConf.get.resolver).getOrElse {
      refuse(s"is not among those of the queries: ${queries.output.map(_.name).mkString(", ")}")
    }
    val wanted = (name, column.dataType) match {
      case ("__text", _: StringType | NullType) => BinaryType
      case ("__text", other) => refuse(s"must be STRING, not ${other.sql}")
      case (_, ArrayType(_: NumericType, _)) => ArrayType(FloatType)
      case (_, other) => refuse(s"must be an array of numbers, not ${other.sql}")
    }
    Alias(Cast(column.transformUp { case alias: Alias => alias.child }, wanted), name)()
  }
}
