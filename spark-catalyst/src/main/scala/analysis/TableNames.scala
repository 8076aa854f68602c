package io.lancet.spark.catalyst
package analysis

import io.lancet.spark.LancetCatalog
import org.apache.spark.sql.SparkSession

import compat.Internals

object TableNames {

  /** The Lancet catalog that a table's name leads to, and the name within it. */
  def resolve(session: SparkSession, parts: Seq[String]): Option[(LancetCatalog, Seq[String])] = {
    val catalogs = new Internals.Catalogs(session)
    val (catalog, name) =
      if (parts.length == 1) (catalogs.current, catalogs.namespace.toSeq ++ parts)
      else catalogs.named(parts.head).fold((catalogs.current, parts))((_, parts.tail))
    Some(catalog).collect {
      case ours: LancetCatalog if !session.sessionState.catalog.isTempView(parts) => (ours, name)
    }
  }
}
