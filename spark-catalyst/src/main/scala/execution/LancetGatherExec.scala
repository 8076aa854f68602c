package io.lancet.spark.catalyst
package execution

import scala.collection.mutable

import io.lancet.spark.scan.{LancetScan, ScanMetric}
import org.apache.spark.SparkContext
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.plans.physical.{Partitioning, SinglePartition, UnknownPartitioning}
import org.apache.spark.sql.connector.metric.CustomTaskMetric
import org.apache.spark.sql.execution.{LeafExecNode, QueryExecution, SQLExecution, SparkPlan}
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}
import org.apache.spark.sql.types.{LongType, StructType}

/** Not a tree node, so that Spark neither prints nor rewrites the steps. */
final case class Steps(plan: LogicalPlan, scan: LancetScan)

final case class LancetGatherExec(output: Seq[Attribute], @transient steps: Steps) extends LeafExecNode {
  override lazy val metrics: Map[String, SQLMetric] = LancetGatherExec.metrics(sparkContext)

  override val outputPartitioning: Partitioning =
    if (Option(steps).forall(_.scan.isGathered)) SinglePartition else UnknownPartitioning(0)

  override def stringArgs: Iterator[Any] = Iterator(output) ++ Option(steps).map(_.scan.description)

  /** Spark's own plan, if a count turns out to have too many groups. The strategy then declines it. */
  @transient private lazy val distributed: Option[SparkPlan] = GatherStrategy.guard.orRefuse {
    steps.scan.reportDriverMetrics()
    if (steps.scan.isGathered || steps.scan.mayGatherGroups) None
    else Some(QueryExecution.prepareExecutedPlan(session, steps.plan))
  }

  @transient private lazy val rows: Array[InternalRow] = GatherStrategy.guard.orRefuse {
    def record(values: Array[CustomTaskMetric]): Unit =
      values.foreach(metric => metrics(metric.name).add(metric.value))
    record(steps.scan.reportDriverMetrics())
    val reader = steps.scan.readGathered()
    try {
      val batches = Iterator.continually(reader).takeWhile(_.next()).map(_.get)
      val scanned = batches.flatMap(batch => Iterator.tabulate(batch.numRows)(batch.getRow))
      val unsafe = toUnsafe(schema)
      val result = run(steps.plan, Long.MaxValue, scanned).map(unsafe).toArray
      record(reader.currentMetricsValues)
      SQLMetrics.postDriverMetricUpdates(
        sparkContext,
        sparkContext.getLocalProperty(SQLExecution.EXECUTION_ID_KEY),
        metrics.values.toSeq
      )
      result
    } finally reader.close()
  }

  /** Copies rows out of the batch, whose memory goes with the next one. They are too few to generate code for. */
  private def toUnsafe(schema: StructType): InternalRow => InternalRow = {
    val columns = Array.tabulate[Expression](schema.length)(at =>
      BoundReference(at, schema(at).dataType, nullable = true)
    )
    val projection = new InterpretedUnsafeProjection(columns)
    projection(_).copy()
  }

  /** No more than the first `needed` rows of the result will be read. */
  private def run(plan: LogicalPlan, needed: Long, scanned: Iterator[InternalRow]): Iterator[InternalRow] = {
    def number(expression: Expression) = expression.eval().asInstanceOf[Int]
    def limit(count: Int) = run(plan.children.head, needed min count.toLong, scanned).take(count)
    plan match {
      case GlobalLimit(count, _) => limit(number(count))
      case LocalLimit(count, _) => limit(number(count))
      case Offset(count, child) =>
        run(child, (needed min Int.MaxValue) + number(count), scanned).drop(number(count))
      case Project(list, child) =>
        run(child, needed, scanned).map(new InterpretedProjection(list, child.output))
      case sums: Aggregate =>
        val input = sums.child.output
        val sum = sums.aggregateExpressions.flatMap(_.collect { case own: AggregateExpression => own }).head
        val count = input.indexWhere(sum.references.contains)
        val order = new InterpretedOrdering(sums.groupingExpressions.map(SortOrder(_, Ascending)), input)
        val groups = mutable.TreeMap.empty[InternalRow, Long](order)
        run(sums.child, Long.MaxValue, scanned).foreach(row =>
          groups(row) = groups.getOrElse(row, 0L) + row.getLong(count)
        )
        val columns = sums.aggregateExpressions.map(_.transform { case _: AggregateExpression =>
          BoundReference(input.length, LongType, nullable = false)
        })
        groups.iterator
          .map { case (row, total) => new JoinedRow(row, InternalRow(total)) }
          .map(new InterpretedProjection(columns, input))
      case step: Generate =>
        val generator = BindReferences.bindReference(step.generator, step.child.output)
        val none = List(new GenericInternalRow(step.generatorOutput.length)).filter(_ => step.outer)
        run(step.child, Long.MaxValue, scanned)
          .flatMap(row =>
            Some(Nil ++ generator.eval(row)).filter(_.nonEmpty).getOrElse(none).map(new JoinedRow(row, _))
          )
          .map(new InterpretedProjection(step.output, step.child.output ++ step.generatorOutput))
      case Filter(condition, child) =>
        run(child, Long.MaxValue, scanned).filter(
          Predicate.createInterpreted(BindReferences.bindReference(condition, child.output)).eval
        )
      case sort: Sort =>
        val order = new InterpretedOrdering(sort.order, sort.child.output)
        val kept = (needed min Int.MaxValue).toInt
        // Rows can be long, so no more of them wait than are kept.
        run(sort.child, Long.MaxValue, scanned)
          .grouped((kept max LancetGatherExec.FewestSorted) min LancetGatherExec.MostSorted)
          .foldLeft(mutable.ArrayBuffer.empty[InternalRow])((first, more) =>
            (first ++ more).sorted(order).take(kept)
          )
          .iterator
      case _ => scanned.map(toUnsafe(plan.schema))
    }
  }

  override def executeCollect(): Array[InternalRow] = distributed.fold(rows)(_.executeCollect())
  override def executeTake(count: Int): Array[InternalRow] =
    distributed.fold(rows.take(count))(_.executeTake(count))
  override def executeTail(count: Int): Array[InternalRow] =
    distributed.fold(rows.takeRight(count))(_.executeTail(count))
  override protected def doExecute(): RDD[InternalRow] =
    distributed.fold(sparkContext.parallelize(rows.toSeq, 1))(_.execute())
}

object LancetGatherExec {
  private val FewestSorted = 32
  private val MostSorted = 20000

  def metrics(context: SparkContext): Map[String, SQLMetric] =
    ScanMetric.all().map(metric => metric.name -> SQLMetrics.createMetric(context, metric.description)).toMap
}
