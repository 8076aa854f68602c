package io.lancet.spark;

import java.util.List;
import java.util.Map;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.TableCatalog;

/** The entries of Lance tables in Spark's own catalog. Each is a name and a location. */
public interface SessionEntries {
  /** The catalog of all other tables: Spark's, behind those that the options name. */
  TableCatalog others(Map<String, String> options);

  /** Empty unless the name is a Lance table's. */
  String location(List<String> name);

  /** A folder that no table has had, beside the database's other tables. */
  String newLocation(Identifier table);

  void add(Identifier table, String location);

  /** Both leave the files where they are. */
  void remove(Identifier table);

  void rename(Identifier from, Identifier to);
}
