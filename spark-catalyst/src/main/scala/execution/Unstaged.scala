package io.lancet.spark.catalyst
package execution

import java.util.{Map => JMap}

import org.apache.spark.sql.connector.catalog._
import org.apache.spark.sql.connector.expressions.Transform
import org.apache.spark.sql.connector.write.LogicalWriteInfo
import org.apache.spark.sql.types.StructType

/** Does for a catalog that cannot stage what Spark would: it makes the table at once, and drops it on failure. */
final class Unstaged(catalog: TableCatalog) extends DelegatingCatalogExtension with StagingTableCatalog {
  private type Properties = JMap[String, String]

  setDelegateCatalog(catalog)

  override def stageCreate(
      ident: Identifier,
      columns: StructType,
      terms: Array[Transform],
      more: Properties
  ): StagedTable = {
    val table = Option(createTable(ident, columns, terms, more)).getOrElse(loadTable(ident))
    new StagedTable with SupportsWrite {
      override def name() = table.name
      override def schema() = table.schema
      override def partitioning() = table.partitioning
      override def capabilities() = table.capabilities
      override def newWriteBuilder(write: LogicalWriteInfo) =
        table.asInstanceOf[SupportsWrite].newWriteBuilder(write)
      override def commitStagedChanges(): Unit = ()
      override def abortStagedChanges(): Unit = catalog.dropTable(ident)
    }
  }

  override def stageReplace(
      ident: Identifier,
      columns: StructType,
      terms: Array[Transform],
      more: Properties
  ): StagedTable = {
    loadTable(ident)
    stageCreateOrReplace(ident, columns, terms, more)
  }

  override def stageCreateOrReplace(
      ident: Identifier,
      columns: StructType,
      terms: Array[Transform],
      more: Properties
  ): StagedTable = {
    if (tableExists(ident)) dropTable(ident)
    stageCreate(ident, columns, terms, more)
  }
}
