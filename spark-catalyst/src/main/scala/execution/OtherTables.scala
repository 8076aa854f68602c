package io.lancet.spark.catalyst
package execution

import java.util.{HashMap => JHashMap, Map => JMap}

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.connector.catalog._
import org.apache.spark.sql.connector.expressions.Transform
import org.apache.spark.sql.connector.write.LogicalWriteInfo
import org.apache.spark.sql.execution.datasources.v2.V2SessionCatalog
import org.apache.spark.sql.types.StructType
import org.apache.spark.sql.util.CaseInsensitiveStringMap

import compat.Internals

/** The catalog of the tables that are not Lance's: Spark's, behind those that the options name. */
object OtherTables {
  private type Options = JMap[String, String]
  private type Terms = Array[Transform]

  def apply(session: SparkSession, options: Options): StagingTableCatalog = {
    val (all, own) = (new CaseInsensitiveStringMap(options), new JHashMap[String, String])
    all.forEach((key, value) => if (key.startsWith("delegate.")) own.put(key.stripPrefix("delegate."), value))
    val hasDelta = session.conf.get("spark.sql.extensions", "").contains("DeltaSparkSessionExtension")
    val names =
      all.getOrDefault("delegate", if (hasDelta) "org.apache.spark.sql.delta.catalog.DeltaCatalog" else "")
    val sparks: TableCatalog = new V2SessionCatalog(session.sessionState.catalog)
    names.split("[,\\s]+").filter(_.nonEmpty).foldRight(sparks) { (name, next) =>
      val extension = Internals.catalogExtension(name)
      extension.initialize(next.name, new CaseInsensitiveStringMap(own))
      extension.setDelegateCatalog(next)
      extension
    } match {
      case staging: StagingTableCatalog => staging
      case plain => new Unstaged(plain)
    }
  }

  /** Does for a catalog that cannot stage what Spark would: it makes the table at once, and drops it on failure. */
  private final class Unstaged(catalog: TableCatalog)
      extends DelegatingCatalogExtension
      with StagingTableCatalog {
    setDelegateCatalog(catalog)

    override def capabilities() = catalog.capabilities

    override def stageCreate(at: Identifier, columns: StructType, terms: Terms, more: Options) = {
      val table = Option(createTable(at, columns, terms, more)).getOrElse(loadTable(at))
      new StagedTable with SupportsWrite {
        override def name() = table.name
        override def schema() = table.schema
        override def partitioning() = table.partitioning
        override def capabilities() = table.capabilities
        override def newWriteBuilder(write: LogicalWriteInfo) =
          table.asInstanceOf[SupportsWrite].newWriteBuilder(write)
        override def commitStagedChanges(): Unit = ()
        override def abortStagedChanges(): Unit = dropTable(at)
      }
    }

    override def stageReplace(at: Identifier, columns: StructType, terms: Terms, more: Options) = {
      loadTable(at)
      stageCreateOrReplace(at, columns, terms, more)
    }

    override def stageCreateOrReplace(at: Identifier, columns: StructType, terms: Terms, more: Options) = {
      if (tableExists(at)) dropTable(at)
      stageCreate(at, columns, terms, more)
    }
  }
}
