package io.lancet.spark.catalyst
package execution

import java.util.{ArrayList, Collections, List => JList, WeakHashMap}

import io.lancet.proto.TableRef
import io.lancet.spark.Versions
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.QueryPlanningTracker
import org.apache.spark.sql.execution.SQLExecution

import compat.Guard

/**
 * Spark plans each statement under a tracker of its own, subqueries included. Versions are kept by that
 * tracker, so this needs no rule, and works without the extension.
 */
object StatementVersions extends Versions {
  val Feature: String = "one version for each table of a query"
  private val guard = Guard(Feature)
  private val statements = Collections.synchronizedMap(new WeakHashMap[AnyRef, List[TableRef]])

  /** Spark 3.4 plans the write of CREATE OR REPLACE only as it runs the statement. */
  private def statement: Option[AnyRef] = QueryPlanningTracker.get.orElse {
    Option(SparkSession.active.sparkContext.getLocalProperty(SQLExecution.EXECUTION_ID_KEY))
      .flatMap(id => Option(SQLExecution.getQueryExecution(id.toLong)))
      .map(_.tracker)
  }

  private def own: List[TableRef] = statement.toList.flatMap(statements.getOrDefault(_, Nil))

  /** A cached part may stand in the plan already, so the rest must read the version that it holds. */
  override def pinned(): JList[TableRef] = {
    val versions = new ArrayList[TableRef]
    (guard(List.empty[TableRef])(own) ++ SparkCache.versions).foreach(versions.add)
    versions
  }

  override def pin(version: TableRef): Unit = guard(()) {
    if (!own.exists(_.getPlace == version.getPlace)) statement.foreach(statements.put(_, version :: own))
  }

  override def follow(table: TableRef): Unit = SparkCache.follow(table)
}
