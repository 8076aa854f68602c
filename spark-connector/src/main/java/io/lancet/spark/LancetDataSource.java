package io.lancet.spark;

import io.lancet.jni.LancetException;
import io.lancet.proto.Failure;
import io.lancet.proto.Name;
import io.lancet.proto.StageTable;
import java.util.Collections;
import java.util.EnumSet;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.catalyst.analysis.TableAlreadyExistsException;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.catalog.SupportsWrite;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.catalog.TableProvider;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.CreatableRelationProvider;
import org.apache.spark.sql.sources.DataSourceRegister;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/**
 * {@code format("lance")}: tables by path.
 *
 * <p>Spark's second-generation interface has only two of the four save modes, and cannot create a
 * table. So a save is first sent to {@link #createRelation}, which repeats it with the mode as an
 * option.
 */
public class LancetDataSource
    implements TableProvider, CreatableRelationProvider, DataSourceRegister {
  /** What USING may say. */
  public static final String NAMES = "(?i)lancet?|io\\.lancet\\..*";

  private static final String SAVE_MODE = "lancet.save_mode";
  private static final String PART = "OVERWRITE_PART";
  private static final String DEFAULT_CATALOG = "lance";

  /** Set when Spark asks for the schema, which it does for a read and not for a write. */
  private LancetTable inferred;

  /** The name for a class path on which another connector also answers to "lance". */
  public static class Alias extends LancetDataSource {
    @Override
    public String shortName() {
      return "lancet";
    }
  }

  @Override
  public String shortName() {
    return "lance";
  }

  @Override
  public boolean supportsExternalMetadata() {
    return true;
  }

  @Override
  public StructType inferSchema(CaseInsensitiveStringMap options) {
    inferred = LancetTable.load(nameOf(options));
    return inferred.schema();
  }

  @Override
  public Table getTable(StructType schema, Transform[] partitions, Map<String, String> properties) {
    CaseInsensitiveStringMap options = new CaseInsensitiveStringMap(properties);
    if (PART.equals(options.get(SAVE_MODE))) {
      return LancetTable.load(nameOf(options));
    } else if (options.containsKey(SAVE_MODE)) {
      return new PendingTable(
          nameOf(options),
          StageTable.Mode.valueOf(options.get(SAVE_MODE)),
          schema,
          partitions,
          Collections.emptyMap());
    }
    return inferred != null ? inferred : new Deferred(nameOf(options), schema);
  }

  @Override
  public BaseRelation createRelation(
      SQLContext context,
      SaveMode mode,
      scala.collection.immutable.Map<String, String> parameters,
      Dataset<Row> rows) {
    CaseInsensitiveStringMap options =
        new CaseInsensitiveStringMap(Bridge.get().toJava(parameters));
    if (mode != SaveMode.Ignore || !exists(nameOf(options))) {
      String staging =
          mode == SaveMode.Append ? "APPEND" : mode == SaveMode.Overwrite ? "OVERWRITE" : "CREATE";
      boolean isPart =
          mode == SaveMode.Overwrite
              && options.containsKey("replaceWhere")
              && exists(nameOf(options));
      try {
        rows.write()
            .format(LancetDataSource.class.getName())
            .options(options)
            .option(SAVE_MODE, isPart ? PART : staging)
            .mode(isPart ? mode : SaveMode.Append)
            .save();
      } catch (Exception e) {
        if (mode != SaveMode.Ignore || !isLostRace(e)) {
          throw e;
        }
      }
    }
    return new BaseRelation() {
      @Override
      public SQLContext sqlContext() {
        return context;
      }

      @Override
      public StructType schema() {
        return rows.schema();
      }
    };
  }

  private static boolean isLostRace(Throwable failure) {
    return failure != null
        && (failure instanceof TableAlreadyExistsException
            || failure instanceof LancetException
                && ((LancetException) failure).kind() == Failure.Kind.TABLE_EXISTS
            || isLostRace(failure.getCause()));
  }

  private static boolean exists(Name name) {
    try {
      LancetTable.load(name);
      return true;
    } catch (LancetException e) {
      if (e.kind() == Failure.Kind.NO_TABLE) {
        return false;
      }
      throw e;
    }
  }

  public static Name nameOf(String path) {
    return nameOf(new CaseInsensitiveStringMap(Collections.singletonMap("path", path)));
  }

  /** A path takes its storage options from the catalog that is named, or else from "lance". */
  private static Name nameOf(CaseInsensitiveStringMap options) {
    String path = options.get("path");
    if (options.containsKey("paths")) {
      throw new IllegalArgumentException(
          "Lancet loads one table at a time; load each path, and join the frames with unionByName");
    }
    if (path == null || path.trim().isEmpty()) {
      throw new IllegalArgumentException(
          "Give the path of one Lance table: load(path) or save(path). A table with a name belongs"
              + " in a Lancet catalog, as in lance.db.docs");
    }
    String catalogName = options.getOrDefault("catalog", DEFAULT_CATALOG).trim();
    String key = "spark.sql.catalog." + catalogName;
    Map<String, String> settings = Bridge.get().sessionSettings(key + ".");
    if (settings.isEmpty()
        && !catalogName.equals(DEFAULT_CATALOG)
        && !Bridge.get().sessionSettings(key).containsKey("")) {
      throw new IllegalArgumentException(
          "The option 'catalog' names no catalog; set " + key + ", or leave the option out");
    }
    LancetCatalog catalog = new LancetCatalog();
    catalog.initialize(catalogName, new CaseInsensitiveStringMap(settings));
    return catalog.nameOf(new String[] {path.contains("/") ? path : "./" + path}).toBuilder()
        .putAllOptions(options)
        .build();
  }

  /** A table that may not exist yet. It declines batch writes, which sends them on their way. */
  private static final class Deferred implements SupportsRead, SupportsWrite {
    private final Name name;
    private final StructType schema;

    Deferred(Name name, StructType schema) {
      this.name = name;
      this.schema = schema;
    }

    @Override
    public String name() {
      return "lance";
    }

    @Override
    public StructType schema() {
      return schema;
    }

    @Override
    public Set<TableCapability> capabilities() {
      return EnumSet.of(
          TableCapability.BATCH_READ,
          TableCapability.MICRO_BATCH_READ,
          TableCapability.STREAMING_WRITE,
          TableCapability.TRUNCATE);
    }

    @Override
    public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
      throw new IllegalArgumentException(
          "A Lance table has its own schema; read it without .schema(...), then select and cast");
    }

    @Override
    public WriteBuilder newWriteBuilder(LogicalWriteInfo write) {
      return LancetTable.load(name).newWriteBuilder(write);
    }
  }
}
