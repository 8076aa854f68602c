package io.lancet.spark;

import io.lancet.proto.Field;
import io.lancet.proto.FinishWrite;
import io.lancet.proto.LoadTable;
import io.lancet.proto.Name;
import io.lancet.proto.PlanWrite;
import io.lancet.proto.Request;
import io.lancet.proto.TableInfo;
import io.lancet.proto.TableRef;
import io.lancet.proto.WritePlan;
import io.lancet.spark.scan.LancetScanBuilder;
import io.lancet.spark.scan.Predicates;
import io.lancet.spark.write.LancetWriteBuilder;
import io.lancet.spark.write.RowChanges;
import java.util.EnumSet;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.spark.sql.connector.catalog.MetadataColumn;
import org.apache.spark.sql.connector.catalog.SupportsMetadataColumns;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.catalog.SupportsRowLevelOperations;
import org.apache.spark.sql.connector.catalog.SupportsWrite;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.catalog.TableCatalog;
import org.apache.spark.sql.connector.catalog.TruncatableTable;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.RowLevelOperationBuilder;
import org.apache.spark.sql.connector.write.RowLevelOperationInfo;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** A table. Each scan reads the version that is latest when it is planned. */
public final class LancetTable
    implements SupportsRead,
        SupportsWrite,
        SupportsMetadataColumns,
        SupportsRowLevelOperations,
        TruncatableTable {
  /** A write option, set by an analysis rule: the rows depend on which keys the table lacked. */
  public static final String SERIALIZABLE = "lancet.serializable";

  private final Name name;
  private final TableInfo info;
  private final StructType schema;
  private final Set<TableCapability> capabilities =
      EnumSet.of(
          TableCapability.BATCH_READ,
          TableCapability.BATCH_WRITE,
          TableCapability.STREAMING_WRITE,
          TableCapability.TRUNCATE,
          TableCapability.OVERWRITE_BY_FILTER,
          TableCapability.OVERWRITE_DYNAMIC);
  private volatile TableRef current;

  public LancetTable(Name name, TableInfo info) {
    this.name = name;
    this.info = info;
    this.schema = Types.toSpark(info.getFieldsList());
    this.current = info.getTable();
  }

  static LancetTable load(Name name) {
    LoadTable.Builder load = LoadTable.newBuilder().setName(name);
    String time = new CaseInsensitiveStringMap(name.getOptionsMap()).get("timestampAsOf");
    if (time != null) {
      load.setTimestampMicros(Bridge.get().timestampMicros(time));
    }
    return new LancetTable(name, Engine.call(Request.newBuilder().setLoadTable(load)).getTable());
  }

  /** This table, or the version of it that read options ask for. */
  public LancetTable at(CaseInsensitiveStringMap options) {
    boolean travels =
        Stream.of("version", "versionAsOf", "timestampAsOf", "branch")
            .anyMatch(options::containsKey);
    return travels && !current.getHistorical()
        ? load(name.toBuilder().putAllOptions(options).build())
        : this;
  }

  /** The version that was loaded or last scanned. */
  public TableRef reference() {
    return current;
  }

  /** This table as it stays at one version. */
  public LancetTable pinned(TableRef version) {
    current = version;
    return new LancetTable(
        name, info.toBuilder().setTable(version.toBuilder().setHistorical(true)).build());
  }

  /** The latest version, unless this table is a past one. */
  public TableRef refreshed() {
    current = Engine.call(Request.newBuilder().setRefreshTable(current)).getTableRef();
    return current;
  }

  /** The name as SQL takes it. A path is shown without any credentials that it holds. */
  @Override
  public String name() {
    Stream<String> parts =
        Stream.concat(Stream.of(name.getCatalog().getName()), name.getPartsList().stream());
    return parts
        .map(part -> part.contains("/") ? info.getLocation() : part)
        .map(part -> part.matches("\\w+") ? part : "`" + part.replace("`", "``") + "`")
        .collect(Collectors.joining("."));
  }

  @Override
  public StructType schema() {
    return schema;
  }

  @Override
  public Map<String, String> properties() {
    Map<String, String> properties = new TreeMap<>(info.getPropertiesMap());
    properties.put(TableCatalog.PROP_PROVIDER, "lance");
    properties.put(TableCatalog.PROP_LOCATION, info.getLocation());
    return properties;
  }

  @Override
  public Set<TableCapability> capabilities() {
    return capabilities;
  }

  @Override
  public MetadataColumn[] metadataColumns() {
    return info.getMetadataFieldsList().stream().map(Metadata::new).toArray(MetadataColumn[]::new);
  }

  @Override
  public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
    return new LancetScanBuilder(name(), at(options).refreshed(), schema, options).servedBy(name);
  }

  @Override
  public WriteBuilder newWriteBuilder(LogicalWriteInfo write) {
    boolean serializable = write.options().containsKey(SERIALIZABLE);
    PlanWrite.Builder plan =
        PlanWrite.newBuilder()
            .setTable(serializable ? info.getTable() : refreshed())
            .setSerializable(serializable);
    return new LancetWriteBuilder(plan.putAllOptions(write.options()), write);
  }

  @Override
  public RowLevelOperationBuilder newRowLevelOperationBuilder(RowLevelOperationInfo operation) {
    return () -> new RowChanges(name(), refreshed(), schema, operation.command());
  }

  /** Deletes every row. Unlike an overwrite, that keeps the definitions of the indexes. */
  @Override
  public boolean truncateTable() {
    WritePlan plan =
        Engine.call(Request.newBuilder().setPlanWrite(PlanWrite.newBuilder().setTable(refreshed())))
            .getWritePlan();
    FinishWrite.Builder finish =
        FinishWrite.newBuilder().setPlan(plan).addReplaceWhere(Predicates.constant(true));
    Engine.call(Request.newBuilder().setCommitWrite(finish));
    return true;
  }

  /** The version counts, so that a cached query is not served after the table has changed. */
  @Override
  public boolean equals(Object other) {
    return other instanceof LancetTable && current.equals(((LancetTable) other).current);
  }

  @Override
  public int hashCode() {
    return current.getUri().hashCode();
  }

  @Override
  public String toString() {
    return name();
  }

  private static final class Metadata implements MetadataColumn {
    private final Field field;

    Metadata(Field field) {
      this.field = field;
    }

    @Override
    public String name() {
      return field.getName();
    }

    @Override
    public DataType dataType() {
      return Types.toSpark(field.getType());
    }

    @Override
    public boolean isNullable() {
      return field.getNullable();
    }
  }
}
