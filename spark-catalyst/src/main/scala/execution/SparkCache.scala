package io.lancet.spark.catalyst
package execution

import scala.util.Try

import io.lancet.proto.{Request, TableRef}
import io.lancet.spark.Engine
import io.lancet.spark.scan.LancetScan
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.plans.logical.{LogicalPlan, V2WriteCommand}
import org.apache.spark.sql.execution.{CachedData, SparkPlan}
import org.apache.spark.sql.execution.adaptive.AdaptiveSparkPlanExec
import org.apache.spark.sql.execution.columnar.InMemoryTableScanExec
import org.apache.spark.sql.execution.datasources.v2.BatchScanExec
import org.slf4j.LoggerFactory

import analysis.{LancetRelation, SearchJoin}
import compat.{Guard, Internals}

/** Keeps what Spark has cached of a table on its latest version, whoever wrote that. */
object SparkCache {
  val Feature: String = "keeping Spark's cache up to date"
  private val guard = Guard(Feature)

  private def entries: Seq[CachedData] = Internals.cachedQueries(SparkSession.active)

  private def versionsIn(plan: SparkPlan): Seq[TableRef] = plan.collectWithSubqueries {
    case adaptive: AdaptiveSparkPlanExec => versionsIn(adaptive.inputPlan)
    case cached: InMemoryTableScanExec => versionsIn(cached.relation.cachedPlan)
    case batch: BatchScanExec => Seq(batch.scan).collect { case scan: LancetScan => scan.spec.getTable }
    case gather: LancetGatherExec => Seq(gather.steps.scan.spec.getTable)
    case join: LancetSearchJoinExec => Seq(join.spec.getTable)
  }.flatten

  private def held(entry: CachedData): Seq[TableRef] =
    versionsIn(entry.cachedRepresentation.cachedPlan).filterNot(_.getHistorical)

  def versions: Seq[TableRef] = guard(Seq.empty[TableRef])(entries.flatMap(held))

  /** It never fails: a query that cannot be planned again only leaves the cache. */
  def follow(table: TableRef): Unit = guard(()) {
    if (!table.getHistorical && versions.exists(_.getPlace == table.getPlace)) {
      val latest = Try(Engine.call(Request.newBuilder.setRefreshTable(table)).getTableRef).toOption
      def isStale(version: TableRef) = version.getPlace == table.getPlace &&
        !latest.exists(now =>
          now.getVersion == version.getVersion && now.getWrittenAt == version.getWrittenAt
        )
      Try(Internals.recache(SparkSession.active, held(_).exists(isStale))).failed.foreach { error =>
        LoggerFactory.getLogger(getClass).warn(s"A query is no longer cached: ${error.getMessage}")
      }
    }
  }

  /** Runs just before Spark looks a plan up in its cache. An old frame loads no table, so it needs this. */
  def followTablesOf(plan: LogicalPlan): LogicalPlan = {
    if (versions.nonEmpty) {
      val tables = plan.collectWithSubqueries {
        case write: V2WriteCommand => LancetRelation.unapply(write.table).map(_._2)
        case LancetRelation.Rows(table) => Some(table)
        case join: SearchJoin => Some(join.table)
      }
      tables.flatten.distinct.foreach(table => follow(table.reference))
    }
    plan
  }
}
