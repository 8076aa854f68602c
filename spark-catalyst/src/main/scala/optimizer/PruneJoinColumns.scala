package io.lancet.spark.catalyst
package optimizer

import org.apache.spark.sql.catalyst.expressions.AttributeSet
import org.apache.spark.sql.catalyst.plans.logical.{Filter, LogicalPlan, Project}

import analysis.SearchJoin

object PruneJoinColumns {
  def apply(plan: LogicalPlan): LogicalPlan = plan.transformDown { case project: Project =>
    project.mapChildren(keeping(project.references, _))
  }

  private def keeping(needed: AttributeSet, plan: LogicalPlan): LogicalPlan = plan match {
    case join: SearchJoin => join.copy(columns = join.columns.filter(needed.contains))
    case filter: Filter => filter.mapChildren(keeping(needed ++ filter.references, _))
    case other => other
  }
}
