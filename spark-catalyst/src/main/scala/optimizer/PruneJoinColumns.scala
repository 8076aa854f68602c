package io.lancet.spark.catalyst
package optimizer

import com.google.protobuf.ByteString
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical.{Filter, LogicalPlan, Project}
import org.apache.spark.unsafe.types.UTF8String

import analysis.SearchJoin

/** Tells a join or a job which of its columns are read, and TERMS how its terms must start. */
object PruneJoinColumns extends PredicateHelper {
  def apply(plan: LogicalPlan): LogicalPlan = plan.transformDown {
    case project: Project => project.mapChildren(keeping(project.references, _))
    case Filter(condition, job: SearchJoin) if job.call.getJob.hasTerms =>
      val starts = splitConjunctivePredicates(condition).collect { case test @ (_: EqualTo | _: StartsWith) =>
        test.children
      }
      val terms = job.call.getJob.getTerms.toBuilder
      starts
        .collectFirst { case Seq(_: Attribute, Literal(text: UTF8String, _)) => text.getBytes }
        .foreach(prefix => terms.setPrefix(ByteString.copyFrom(prefix)))
      Filter(
        condition,
        job.copy(call = job.call.toBuilder.setJob(job.call.getJob.toBuilder.setTerms(terms)).build)
      )
  }

  private def keeping(needed: AttributeSet, plan: LogicalPlan): LogicalPlan = plan match {
    case join: SearchJoin =>
      val (asked, fields) = join.asked.zip(join.fields).filter(own => needed.contains(own._1)).unzip
      join.copy(
        columns = join.columns.filter(needed.contains),
        partners = join.partners.filter(needed.contains),
        asked = asked,
        added = join.added.filter(own => needed.contains(own) || own.name == Counts.Name),
        fields = fields
      )
    case filter: Filter => filter.mapChildren(keeping(needed ++ filter.references, _))
    case other => other
  }
}
