package io.lancet.spark.scan;

import io.lancet.proto.Metrics;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.ToLongFunction;
import org.apache.spark.sql.connector.metric.CustomMetric;
import org.apache.spark.sql.connector.metric.CustomSumMetric;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;

/** One of the figures that the Spark UI shows for a scan. */
public final class ScanMetric extends CustomSumMetric {
  private static final Map<String, ToLongFunction<Metrics>> FIGURES = new LinkedHashMap<>();

  static {
    FIGURES.put("segments searched", Metrics::getSegmentsSearched);
    FIGURES.put("rows matched", Metrics::getRowsMatched);
    FIGURES.put("uncovered rows scanned", Metrics::getUncoveredRowsScanned);
    FIGURES.put("cache hits", Metrics::getCacheHits);
    FIGURES.put("bytes read", Metrics::getBytesRead);
  }

  private final String name;

  /** The UI makes one by reflection, only to add values up. */
  public ScanMetric() {
    this("");
  }

  private ScanMetric(String name) {
    this.name = name;
  }

  public static CustomMetric[] all() {
    return FIGURES.keySet().stream().map(ScanMetric::new).toArray(CustomMetric[]::new);
  }

  public static CustomTaskMetric[] values(Metrics metrics) {
    return FIGURES.keySet().stream()
        .map(
            name ->
                new CustomTaskMetric() {
                  @Override
                  public String name() {
                    return name;
                  }

                  @Override
                  public long value() {
                    return FIGURES.get(name).applyAsLong(metrics);
                  }
                })
        .toArray(CustomTaskMetric[]::new);
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public String description() {
    return name;
  }
}
