package io.lancet.spark;

import org.apache.spark.sql.SparkSession;

/** For platforms that add libraries after Spark has read {@code spark.sql.extensions}. */
public final class Lancet {
  private Lancet() {}

  /** Turns on search functions, {@code _score} and Lancet's statements in a running session. */
  public static void attach(SparkSession session) {
    if (!Bridge.get().isAttached(session)) {
      Bridge.get().attach(session);
    }
  }
}
