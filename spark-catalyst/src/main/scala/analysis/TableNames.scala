package io.lancet.spark.catalyst
package analysis

import io.lancet.spark.{LancetCatalog, LancetSessionCatalog}
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.connector.catalog.CatalogPlugin

import compat.Internals

object TableNames {

  /** The Lancet catalog that a table's name leads to, and the name within it. */
  def resolve(session: SparkSession, parts: Seq[String]): Option[(LancetCatalog, Seq[String])] = {
    val catalogs = new Internals.Catalogs(session)
    val (catalog, name) =
      if (parts.length == 1) (catalogs.current, catalogs.namespace.toSeq ++ parts)
      else catalogs.named(parts.head).fold((catalogs.current, parts))((_, parts.tail))
    lancet(catalog)
      .filter(ours => !session.sessionState.catalog.isTempView(parts) && ours.holds(name.toArray))
      .map((_, name))
  }

  def lancet(catalog: CatalogPlugin): Option[LancetCatalog] = Some(catalog).collect {
    case ours: LancetCatalog => ours
    case shared: LancetSessionCatalog => shared.lance
  }
}
