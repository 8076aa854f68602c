package io.lancet.spark;

import org.apache.spark.sql.connector.catalog.Table;

/**
 * Spark refuses a write that omits a column, or has a new one, before any rule of ours can see it.
 * So a table first claims to take any schema. Rules then settle the columns, and hand Spark the
 * strict table to check.
 */
public interface Lenient extends Table {
  Table strict();
}
