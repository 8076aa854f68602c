package io.lancet.spark.catalyst
package analysis

import io.lancet.spark.LancetCatalog
import io.lancet.spark.write.LancetWriteBuilder
import org.apache.spark.sql.catalyst.analysis.ResolvedIdentifier
import org.apache.spark.sql.catalyst.plans.logical.{CreateTableAsSelect, LogicalPlan}

import compat.Internals

/** Spark applies the IF NOT EXISTS of CREATE TABLE AS SELECT only before it writes, and tells no catalog. */
object TolerateRivals {
  def apply(plan: LogicalPlan): LogicalPlan = plan match {
    case create: CreateTableAsSelect if create.ignoreIfExists && isOurs(create.name) =>
      Internals.copy(create) { case _: Map[_, _] =>
        create.writeOptions + (LancetWriteBuilder.IF_NOT_EXISTS -> "true")
      }
    case _ => plan
  }

  private def isOurs(name: LogicalPlan): Boolean = name match {
    case resolved: ResolvedIdentifier => resolved.catalog.isInstanceOf[LancetCatalog]
    case _ => false
  }
}
