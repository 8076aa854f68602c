package io.lancet.spark.write;

import io.lancet.proto.Name;
import java.util.Arrays;
import org.apache.spark.sql.connector.distributions.Distribution;
import org.apache.spark.sql.connector.distributions.Distributions;
import org.apache.spark.sql.connector.expressions.SortOrder;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.connector.write.RequiresDistributionAndOrdering;

/**
 * Asks Spark to bring a partition's rows together. That only saves files: a task takes any rows.
 */
public interface ClusteredWrite extends RequiresDistributionAndOrdering {
  /** Spark finds the function of a transform in the table's catalog, which a loaded path lacks. */
  static Distribution by(Transform[] terms, Name table) {
    Transform[] known =
        Arrays.stream(terms)
            .filter(term -> term.name().equals("identity") || !table.containsOptions("path"))
            .toArray(Transform[]::new);
    return known.length == 0 ? Distributions.unspecified() : Distributions.clustered(known);
  }

  /** Spark may then split a large partition among tasks. */
  @Override
  default boolean distributionStrictlyRequired() {
    return false;
  }

  @Override
  default SortOrder[] requiredOrdering() {
    return new SortOrder[0];
  }
}
