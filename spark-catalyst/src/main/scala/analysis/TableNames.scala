package io.lancet.spark.catalyst
package analysis

import io.lancet.spark.{LancetCatalog, LancetDataSource, LancetSessionCatalog}
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.connector.catalog.CatalogPlugin
import org.apache.spark.sql.execution.command.CreateTableLikeCommand

import compat.Internals

object TableNames {

  /** The catalog that a table's name leads to, and the name within it. */
  def split(session: SparkSession, parts: Seq[String]): (CatalogPlugin, Seq[String]) = {
    val catalogs = new Internals.Catalogs(session)
    if (parts.length == 1) (catalogs.current, catalogs.namespace.toSeq ++ parts)
    else catalogs.named(parts.head).fold((catalogs.current, parts))((_, parts.tail))
  }

  /** The same, if the table is Lancet's. */
  def resolve(session: SparkSession, parts: Seq[String]): Option[(LancetCatalog, Seq[String])] = {
    val (catalog, name) = split(session, parts)
    lancet(catalog)
      .filter(ours => !session.sessionState.catalog.isTempView(parts) && ours.holds(name.toArray))
      .map((_, name))
  }

  /** Spark runs LIKE past every catalog plug-in, and would leave an entry without a table. */
  def refuseLike(session: SparkSession)(plan: LogicalPlan): LogicalPlan = plan match {
    case like: CreateTableLikeCommand =>
      val source = resolve(session, like.sourceTable.nameParts)
      if (source.isEmpty && !like.provider.exists(_.matches(LancetDataSource.NAMES))) plan
      else
        throw Internals.analysisError("LIKE takes no Lance table; use CREATE TABLE ... AS SELECT ... LIMIT 0")
    case _ => plan
  }

  def lancet(catalog: CatalogPlugin): Option[LancetCatalog] = Some(catalog).collect {
    case ours: LancetCatalog => ours
    case shared: LancetSessionCatalog => shared.lance
  }
}
