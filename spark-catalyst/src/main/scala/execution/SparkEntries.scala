package io.lancet.spark.catalyst
package execution

import java.util.{UUID, HashMap => JHashMap, List => JList, Map => JMap}

import io.lancet.spark.{LancetDataSource, SessionEntries}
import org.apache.hadoop.fs.Path
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.TableIdentifier
import org.apache.spark.sql.catalyst.analysis.{NoSuchNamespaceException, NoSuchTableException}
import org.apache.spark.sql.catalyst.catalog.{
  CatalogStorageFormat,
  CatalogTable,
  CatalogTableType,
  CatalogUtils
}
import org.apache.spark.sql.connector.catalog.{Identifier, TableCatalog}
import org.apache.spark.sql.execution.datasources.v2.V2SessionCatalog
import org.apache.spark.sql.types.StructType
import org.apache.spark.sql.util.CaseInsensitiveStringMap

import compat.Internals

/** An entry has both Spark's mark and that of other Lance clients, and either makes it a Lance table's. */
final class SparkEntries(session: SparkSession) extends SessionEntries {
  private def catalog = session.sessionState.catalog

  private def named(table: Identifier) = TableIdentifier(table.name, table.namespace.lastOption)

  override def others(options: JMap[String, String]): TableCatalog = {
    val (given, own) = (new CaseInsensitiveStringMap(options), new JHashMap[String, String])
    given.forEach((key, value) =>
      if (key.startsWith("delegate.")) own.put(key.stripPrefix("delegate."), value)
    )
    val hasDelta = session.conf.get("spark.sql.extensions", "").contains("DeltaSparkSessionExtension")
    val names =
      given.getOrDefault("delegate", if (hasDelta) "org.apache.spark.sql.delta.catalog.DeltaCatalog" else "")
    names.split("[,\\s]+").filter(_.nonEmpty).foldRight[TableCatalog](new V2SessionCatalog(catalog)) {
      (name, next) =>
        val extension = Internals.catalogExtension(name)
        extension.initialize(next.name, new CaseInsensitiveStringMap(own))
        extension.setDelegateCatalog(next)
        extension
    }
  }

  private def isLance(entry: CatalogTable): Boolean =
    entry.provider.exists(_.matches(LancetDataSource.NAMES)) ||
      entry.properties.exists { case (key, value) => s"$key=$value".equalsIgnoreCase("table_type=lance") }

  override def location(name: JList[String]): String =
    try
      Some(name)
        .filter(_.size == 2)
        .map(name => catalog.getTableRawMetadata(TableIdentifier(name.get(1), Some(name.get(0)))))
        .filter(isLance)
        .flatMap(_.storage.locationUri)
        .fold("")(CatalogUtils.URIToString)
    catch { case _: NoSuchTableException | _: NoSuchNamespaceException => "" }

  override def newLocation(table: Identifier): String =
    s"${new Path(catalog.defaultTablePath(named(table)))}-${UUID.randomUUID.toString.take(8)}.lance"

  override def add(table: Identifier, location: String): Unit = {
    val entry = CatalogTable(
      named(table),
      CatalogTableType.EXTERNAL,
      CatalogStorageFormat.empty.copy(locationUri = Some(new Path(location).toUri)),
      new StructType,
      Some("lance"),
      properties = Map("table_type" -> "lance", "managed_by" -> "storage")
    )
    catalog.createTable(entry, ignoreIfExists = false, validateLocation = false)
    settle(table)
  }

  /**
   * In Hive, Spark gives a new entry a location that only it can follow. Other clients leave one managed,
   * so that Hive would delete or move its files, and name classes that Spark cannot load.
   */
  private def settle(table: Identifier): Unit =
    if (session.conf.get("spark.sql.catalogImplementation") == "hive") {
      val entry = catalog.getTableRawMetadata(named(table))
      val path = entry.storage.locationUri.map("path" -> CatalogUtils.URIToString(_))
      val storage =
        entry.storage.copy(inputFormat = None, outputFormat = None, serde = None, properties = path.toMap)
      catalog.externalCatalog.alterTable(
        entry.copy(tableType = CatalogTableType.EXTERNAL, storage = storage, provider = Some("hive"))
      )
    }

  override def remove(table: Identifier): Unit = {
    settle(table)
    catalog.dropTable(named(table), ignoreIfNotExists = true, purge = false)
  }

  override def rename(from: Identifier, to: Identifier): Unit = {
    settle(from)
    catalog.renameTable(named(from), named(to))
  }
}
