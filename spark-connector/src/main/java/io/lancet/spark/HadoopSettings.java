package io.lancet.spark;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.sql.SparkSession;

/** What Hadoop's settings say about the default file system, S3, HDFS and the metastore. */
final class HadoopSettings {
  private static final String DEFAULT_FS = "fs.defaultFS";
  private static final String S3A = "fs.s3a.";
  private static final String IN_SPARK = "spark.hadoop.";
  private static final String ACCESS_KEY = "access.key";
  private static final String SESSION_TOKEN = "session.token";

  /** Those that {@code table/storage/hadoop.rs} reads. */
  private static final List<String> NAMES =
      Arrays.asList(
          ACCESS_KEY,
          "secret.key",
          SESSION_TOKEN,
          "endpoint",
          "endpoint.region",
          "connection.ssl.enabled",
          "requester.pays.enabled",
          "encryption.algorithm",
          "encryption.key",
          "encryption.context",
          "server-side-encryption-algorithm",
          "server-side-encryption.key");

  /** Settings of single buckets, and those that {@code table/storage/hdfs.rs} and Hive's read. */
  private static final Pattern FAMILIES =
      Pattern.compile(
          "^(fs\\.s3a\\.bucket\\.|dfs\\.(nameservices|ha\\.namenodes|namenode\\.(rpc-address|kerberos\\.principal)"
              + "|client\\.(failover|use\\.datanode|block\\.write\\.replace)|data\\.transfer\\.protection)"
              + "|hadoop\\.security\\.authentication$|hive\\.metastore\\.(uris|sasl\\.enabled)$)");

  private static int searchedSize;
  private static Configuration searched;
  private static List<String> names;

  private HadoopSettings() {}

  /** Every query asks, so the search is made again only after a change. */
  private static synchronized List<String> namesIn(Configuration hadoop) {
    if (hadoop != searched || hadoop.size() != searchedSize) {
      searched = hadoop;
      searchedSize = hadoop.size();
      names = new ArrayList<>(hadoop.getValByRegex(FAMILIES.pattern()).keySet());
      NAMES.forEach(name -> names.add(S3A + name));
    }
    return names;
  }

  /** The context's settings, under those of the session. */
  static Map<String, String> of(SparkSession session, Map<String, String> sessionSettings) {
    Configuration hadoop = session.sparkContext().hadoopConfiguration();
    Map<String, String> settings = new TreeMap<>();
    for (String name : namesIn(hadoop)) {
      settings.computeIfAbsent(name, hadoop::get);
    }
    settings.put(DEFAULT_FS, hadoop.get(DEFAULT_FS, "file:///"));
    // Spark copies the environment's token, and leaves it there when a setting names other keys.
    if (!settings.getOrDefault(S3A + ACCESS_KEY, "").equals(System.getenv("AWS_ACCESS_KEY_ID"))) {
      settings.remove(S3A + SESSION_TOKEN, System.getenv("AWS_SESSION_TOKEN"));
    }
    overlay(settings, sessionSettings, IN_SPARK);
    overlay(settings, sessionSettings, "");
    // Spark's own default. Lance would take it for a private store, and look for no region.
    settings.remove(S3A + "endpoint", "s3.amazonaws.com");
    return settings;
  }

  private static void overlay(
      Map<String, String> settings, Map<String, String> sessionSettings, String prefix) {
    SparkConf atStart = SparkEnv.get().conf();
    Map<String, String> later = new TreeMap<>();
    sessionSettings.forEach(
        (key, value) -> {
          // The context has what Spark started with, and may have changed it since.
          String name = key.startsWith(prefix) ? key.substring(prefix.length()) : "";
          if ((name.startsWith(S3A) || name.equals(DEFAULT_FS) || FAMILIES.matcher(name).find())
              && (prefix.isEmpty() || !value.equals(atStart.get(key, null)))) {
            later.put(name, value);
          }
        });
    // A token is good only with the keys that it came with.
    later.forEach(
        (key, value) -> {
          if (key.endsWith(ACCESS_KEY) && !value.equals(settings.get(key))) {
            settings.remove(key.substring(0, key.length() - ACCESS_KEY.length()) + SESSION_TOKEN);
          }
        });
    settings.putAll(later);
  }
}
