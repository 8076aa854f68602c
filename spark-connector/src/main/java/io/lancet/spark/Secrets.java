package io.lancet.spark;

import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.sql.SparkSession;
import org.slf4j.LoggerFactory;

/**
 * Spark prints options and settings into plans, events and its pages, and hides only those whose
 * name or value fits a pattern. Its own patterns miss most of the names that object stores use.
 */
public final class Secrets {
  private static final String PATTERN =
      "(?i:(access|account|master|sas|encryption|customer|api)[._-]key|service_account"
          + "|application_credentials|headers?\\.|proxy_url|://[^/@\\s]*:[^/@\\s]*@"
          + "|[?&](sig|x-amz-signature|x-goog-signature)=|secret|token|\\bcredential$)";
  private static final String FOR_OPTIONS = "spark.sql.redaction.options.regex";
  private static final String FOR_SETTINGS = "spark.redaction.regex";
  private static final String SPARKS_OWN = "(?i)secret|password|token|access[.]?key";
  private static final Pattern SECRET = Pattern.compile(PATTERN);
  private static final Pattern CATALOG_OPTION =
      Pattern.compile("(spark\\.sql\\.catalog\\.[^.]+)\\.(.+)");
  private static final Set<String> WARNED = ConcurrentHashMap.newKeySet();

  private Secrets() {}

  /** Widens the patterns of the context, and so of every session that is made later. */
  public static void hide() {
    SparkEnv env = SparkEnv.get();
    if (env != null) {
      SparkConf conf = env.conf();
      conf.set(FOR_OPTIONS, widened(conf.get(FOR_OPTIONS, "(?i)url")));
      conf.set(FOR_SETTINGS, widened(conf.get(FOR_SETTINGS, SPARKS_OWN)));
    }
  }

  static void hide(SparkSession session) {
    String pattern = session.conf().get(FOR_OPTIONS);
    if (!pattern.contains(PATTERN)) {
      session.conf().set(FOR_OPTIONS, widened(pattern));
      hide();
    }
    if (SparkEnv.get().conf().getBoolean("spark.eventLog.enabled", false)) {
      hideFromEvents(Bridge.get().toJava(session.conf().getAll()));
    }
  }

  /**
   * Each job's event lists the session's settings, and Spark hides only those that the context has
   * too. So the context gets each secret's name, with no value.
   */
  private static void hideFromEvents(Map<String, String> sessionSettings) {
    SparkConf conf = SparkEnv.get().conf();
    for (String key : sessionSettings.keySet()) {
      Matcher option = CATALOG_OPTION.matcher(key);
      if (!option.matches()
          || !SECRET.matcher(option.group(2)).find()
          || !sessionSettings.getOrDefault(option.group(1), "").startsWith("io.lancet.")) {
        continue;
      }
      conf.setIfMissing(key, "");
      String atStart = conf.get(FOR_SETTINGS, SPARKS_OWN).replace("|" + PATTERN, "");
      if (!conf.get(key).isEmpty()
          && WARNED.add(key)
          && !Pattern.compile(atStart).matcher(key).find()) {
        LoggerFactory.getLogger(Secrets.class)
            .warn("Spark wrote {} to its event log as it started; add it to {}", key, FOR_SETTINGS);
      }
    }
  }

  private static String widened(String pattern) {
    return pattern.contains(PATTERN) ? pattern : pattern + "|" + PATTERN;
  }
}
