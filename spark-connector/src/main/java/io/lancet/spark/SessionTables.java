package io.lancet.spark;

import io.lancet.proto.Name;
import io.lancet.proto.StageTable;
import java.util.Arrays;
import java.util.Map;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.TableCatalog;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.types.StructType;

/** The Lance tables of Spark's own catalog. To the native side, each is a path. */
final class SessionTables extends LancetCatalog {
  private final SessionEntries entries;

  SessionTables(SessionEntries entries) {
    this.entries = entries;
  }

  @Override
  public boolean holds(String... parts) {
    return !entries.location(Arrays.asList(parts)).isEmpty();
  }

  @Override
  public Name nameOf(String... parts) {
    return super.nameOf(parts).toBuilder()
        .setLocation(entries.location(Arrays.asList(parts)))
        .build();
  }

  /** A new table gets its entry once it has its first version. */
  @Override
  PendingTable stage(
      Identifier table,
      StageTable.Mode mode,
      StructType schema,
      Transform[] terms,
      Map<String, String> properties) {
    Name name = nameOf(partsOf(table));
    if (!name.getLocation().isEmpty()) {
      return new PendingTable(name, mode, schema, terms, properties);
    }
    String location = properties.getOrDefault(TableCatalog.PROP_LOCATION, entries.newLocation(table));
    name = name.toBuilder().setLocation(location).build();
    return new PendingTable(name, StageTable.Mode.CREATE, schema, terms, properties)
        .andThen(() -> entries.add(table, location));
  }

  @Override
  boolean drop(Identifier table, boolean purge) {
    // A purge that is refused must leave the entry.
    if (purge) {
      super.drop(table, true);
    }
    entries.remove(table);
    return true;
  }

  @Override
  public void renameTable(Identifier from, Identifier to) {
    entries.rename(from, to);
  }
}
