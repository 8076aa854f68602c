package io.lancet.spark.catalyst
package optimizer

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateExpression, Count, Sum}
import org.apache.spark.sql.catalyst.plans.LeftExistence
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.types.LongType

import analysis.SearchJoin

/** Lets the source of an aggregate that only counts return one row for many equal ones, with their number. */
object Counts {
  val Name = "__count"

  def column(): Attribute = AttributeReference(Name, LongType, nullable = false)()

  /** Has MATCH_JOIN count its pairs for each rule or each row, also where only their presence matters. */
  def ofMatches(plan: LogicalPlan): LogicalPlan = plan.transformUp {
    case counts: Aggregate => summed(counts)((source, _) => counted(source)).getOrElse(counts)
    case join: Join if LeftExistence.unapply(join.joinType).nonEmpty && join.deterministic =>
      def fewer(step: LogicalPlan): LogicalPlan =
        if (passesRows(step)) step.mapChildren(fewer) else counted(step).getOrElse(step)
      join.withNewChildren(Seq(join.left, fewer(join.right)))
  }

  private def counted(source: LogicalPlan): Option[LogicalPlan] = Some(source).collect {
    case job: SearchJoin
        if job.call.getJob.hasMatches && job.added.isEmpty && (job.columns.isEmpty || job.asked.isEmpty) =>
      job.copy(added = Seq(column()))
  }

  def passesRows(step: LogicalPlan): Boolean = step match {
    case generate: Generate => generate.generator.isInstanceOf[Explode]
    case _ => step.isInstanceOf[Project] || step.isInstanceOf[Filter]
  }

  /** `counting` gets the source and all that is computed above it. It gives that source with a last [[column]]. */
  def summed(
      counts: Aggregate
  )(counting: (LogicalPlan, Seq[Expression]) => Option[LogicalPlan]): Option[LogicalPlan] = {
    val steps = Iterator.iterate(counts.child)(_.children.head).takeWhile(passesRows).toList
    val source = steps.lastOption.fold(counts.child)(_.children.head)
    val expressions = counts.expressions ++ steps.flatMap {
      case Project(list, _) => list.filterNot(_.isInstanceOf[Attribute])
      case step => step.expressions
    }
    val onlyCounts = expressions.forall(_.deterministic) && !expressions.exists(_.exists {
      case AggregateExpression(Count(Seq(one: Literal)), _, false, None, _) => one.value == null
      // Spark 3.4 has an aggregate in Python as a plain function.
      case other => other.isInstanceOf[AggregateExpression] || other.isInstanceOf[PythonUDF]
    })
    Some(source).filter(_ => onlyCounts).flatMap(counting(_, expressions)).map { counted =>
      val count = counted.output.last
      val rows = steps.foldRight(counted) {
        case (Project(list, _), child) => Project(list :+ count, child)
        case (step, child) => step.withNewChildren(Seq(child))
      }
      val sum = Coalesce(Seq(new Sum(count).toAggregateExpression(), Literal(0L)))
      counts.withNewChildren(Seq(rows)).transformExpressionsUp { case _: AggregateExpression => sum }
    }
  }
}
