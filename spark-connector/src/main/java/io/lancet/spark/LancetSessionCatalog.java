package io.lancet.spark;

import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.catalyst.analysis.NoSuchFunctionException;
import org.apache.spark.sql.catalyst.analysis.NoSuchNamespaceException;
import org.apache.spark.sql.catalyst.analysis.NoSuchTableException;
import org.apache.spark.sql.catalyst.analysis.TableAlreadyExistsException;
import org.apache.spark.sql.connector.catalog.Column;
import org.apache.spark.sql.connector.catalog.DelegatingCatalogExtension;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.StagedTable;
import org.apache.spark.sql.connector.catalog.StagingTableCatalog;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableCatalogCapability;
import org.apache.spark.sql.connector.catalog.TableChange;
import org.apache.spark.sql.connector.catalog.functions.UnboundFunction;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** The class to name in {@code spark.sql.catalog.spark_catalog}: Lance tables beside all others. */
public class LancetSessionCatalog extends DelegatingCatalogExtension
    implements StagingTableCatalog {
  private final LancetCatalog lance;
  private final StagingTableCatalog others;

  /** It reads its options itself, because Spark 3.4 lets no subclass have an {@code initialize}. */
  public LancetSessionCatalog() {
    Map<String, String> options = Bridge.get().sessionSettings("spark.sql.catalog.spark_catalog.");
    others = Bridge.get().otherTables(options);
    options.keySet().removeIf(key -> key.matches("(?i)delegate(\\..*)?"));
    lance = Bridge.get().sessionTables();
    lance.initialize("spark_catalog", new CaseInsensitiveStringMap(options));
  }

  public LancetCatalog lance() {
    return lance;
  }

  private StagingTableCatalog of(Identifier table) {
    return lance.holds(LancetCatalog.partsOf(table)) ? lance : others;
  }

  private StagingTableCatalog toMake(Identifier table, Map<String, String> properties) {
    boolean isLance = properties.getOrDefault(PROP_PROVIDER, "").matches(LancetDataSource.NAMES);
    if (isLance ? of(table) != lance && others.tableExists(table) : of(table) == lance) {
      throw new UnsupportedOperationException(
          table + " is a table of another format; drop it first, or choose another name");
    }
    return isLance ? lance : others;
  }

  @Override
  public Set<TableCatalogCapability> capabilities() {
    return others.capabilities();
  }

  @Override
  public boolean tableExists(Identifier table) {
    return of(table) == lance || others.tableExists(table);
  }

  @Override
  public Table loadTable(Identifier table) throws NoSuchTableException {
    return of(table).loadTable(table);
  }

  @Override
  public Table loadTable(Identifier table, String version) throws NoSuchTableException {
    return of(table).loadTable(table, version);
  }

  @Override
  public Table loadTable(Identifier table, long micros) throws NoSuchTableException {
    return of(table).loadTable(table, micros);
  }

  @Override
  public void invalidateTable(Identifier table) {
    others.invalidateTable(table);
  }

  @Override
  public Table createTable(
      Identifier table, StructType schema, Transform[] terms, Map<String, String> properties)
      throws TableAlreadyExistsException, NoSuchNamespaceException {
    return toMake(table, properties).createTable(table, schema, terms, properties);
  }

  @Override
  public Table createTable(
      Identifier table, Column[] columns, Transform[] terms, Map<String, String> properties)
      throws TableAlreadyExistsException, NoSuchNamespaceException {
    return toMake(table, properties).createTable(table, columns, terms, properties);
  }

  @Override
  public StagedTable stageCreate(
      Identifier table, StructType schema, Transform[] terms, Map<String, String> properties)
      throws TableAlreadyExistsException, NoSuchNamespaceException {
    return toMake(table, properties).stageCreate(table, schema, terms, properties);
  }

  @Override
  public StagedTable stageReplace(
      Identifier table, StructType schema, Transform[] terms, Map<String, String> properties)
      throws NoSuchNamespaceException, NoSuchTableException {
    return toMake(table, properties).stageReplace(table, schema, terms, properties);
  }

  @Override
  public StagedTable stageCreateOrReplace(
      Identifier table, StructType schema, Transform[] terms, Map<String, String> properties)
      throws NoSuchNamespaceException {
    return toMake(table, properties).stageCreateOrReplace(table, schema, terms, properties);
  }

  @Override
  public Table alterTable(Identifier table, TableChange... changes) throws NoSuchTableException {
    return of(table).alterTable(table, changes);
  }

  @Override
  public boolean dropTable(Identifier table) {
    return of(table).dropTable(table);
  }

  @Override
  public boolean purgeTable(Identifier table) {
    return of(table).purgeTable(table);
  }

  @Override
  public void renameTable(Identifier from, Identifier to)
      throws NoSuchTableException, TableAlreadyExistsException {
    of(from).renameTable(from, to);
  }

  /** Spark looks for the functions of transforms under no namespace, where it has none itself. */
  @Override
  public UnboundFunction loadFunction(Identifier function) throws NoSuchFunctionException {
    return function.namespace().length == 0
        ? lance.loadFunction(function)
        : super.loadFunction(function);
  }
}
