package io.lancet.spark.catalyst
package optimizer

import io.lancet.spark.scan.LancetScan
import org.apache.spark.sql.catalyst.expressions.AttributeSet
import org.apache.spark.sql.catalyst.planning.PhysicalOperation
import org.apache.spark.sql.catalyst.plans.logical.{LeafNode, LogicalPlan}

import compat.Internals

/** Tells each stream which of its columns no branch of the batch's plan uses. */
object PruneStreams {
  def apply(plan: LogicalPlan): LogicalPlan = {
    if (plan.isStreaming) unused(plan).groupBy(_._1).values.foreach { uses =>
      uses.foreach(_._1.leaveUnread(uses.map(_._2).reduce(_ intersect _).toArray))
    }
    plan
  }

  private def unused(plan: LogicalPlan): Seq[(LancetScan, Seq[String])] = plan match {
    case PhysicalOperation(columns, filters, leaf: LeafNode) =>
      val used = AttributeSet(columns ++ filters)
      Internals.scanOf(leaf).collect {
        case scan: LancetScan if leaf.isStreaming =>
          (
            scan,
            scan.readSchema.names.toSeq.zip(leaf.output).collect {
              case (name, own) if !used.contains(own) => name
            }
          )
      }
    case _ => plan.children.flatMap(unused)
  }
}
