package io.lancet.spark;

import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/** For platforms that add libraries after Spark has read {@code spark.sql.extensions}. */
public final class Lancet {
  private Lancet() {}

  /** Turns on search functions, {@code _score} and Lancet's statements in a running session. */
  public static synchronized void attach(SparkSession session) {
    if (!Bridge.get().isAttached(session)) {
      Bridge.get().attach(session);
    }
  }

  /**
   * Like {@code session.sql}, but Lancet's statements bypass the session's parser. So they need no
   * extension, and no other extension can claim them.
   */
  public static Dataset<Row> sql(SparkSession session, String text) {
    return Bridge.get().sql(session, text);
  }
}
