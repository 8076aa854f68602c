package io.lancet.spark.write;

import io.lancet.proto.PlanWrite;
import io.lancet.proto.Request;
import io.lancet.proto.WritePlan;
import io.lancet.spark.Engine;
import io.lancet.spark.Types;
import io.lancet.spark.scan.Predicates;
import java.util.Collections;
import org.apache.spark.sql.connector.distributions.Distribution;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.connector.write.DeltaBatchWrite;
import org.apache.spark.sql.connector.write.DeltaWrite;
import org.apache.spark.sql.connector.write.DeltaWriteBuilder;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.SupportsDynamicOverwrite;
import org.apache.spark.sql.connector.write.SupportsOverwriteV2;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.connector.write.streaming.StreamingWrite;

/** Builds an append, an overwrite or a row-level write to a table that exists. */
public final class LancetWriteBuilder
    implements DeltaWriteBuilder, SupportsOverwriteV2, SupportsDynamicOverwrite {
  /** A write option that a rule sets: the rows depend on which keys the table lacked. */
  public static final String SERIALIZABLE = "lancet.serializable";

  /** A write option that a rule sets: to lose the race for a new table is no error. */
  public static final String IF_NOT_EXISTS = "lancet.if_not_exists";

  /** A write option that a rule sets: the rows must meet the condition of their overwrite. */
  public static final String CHECKS_ROWS = "lancet.checks_rows";

  private final PlanWrite.Builder plan;
  private final LogicalWriteInfo info;
  private final boolean aligned;
  private final Distribution distribution;

  /** {@code aligned} says that Spark has matched a batch's columns to the table's. */
  public LancetWriteBuilder(
      PlanWrite.Builder plan, LogicalWriteInfo info, boolean aligned, Distribution distribution) {
    this.plan = plan.addAllFields(Types.toFields(info.schema()));
    this.info = info;
    this.aligned = aligned;
    this.distribution = distribution;
  }

  @Override
  public WriteBuilder truncate() {
    plan.setMode(WritePlan.Mode.TRUNCATE);
    return this;
  }

  @Override
  public WriteBuilder overwriteDynamicPartitions() {
    plan.setMode(WritePlan.Mode.OVERWRITE_PARTITIONS);
    return this;
  }

  @Override
  public WriteBuilder overwrite(Predicate[] predicates) {
    Predicates translator = new Predicates(info.schema(), Collections.emptyMap());
    for (Predicate predicate : predicates) {
      io.lancet.proto.Predicate message = translator.translate(predicate);
      if (message == null) {
        throw new UnsupportedOperationException(
            "Lancet cannot overwrite where "
                + predicate
                + "; compare columns with constants, or use MERGE");
      }
      plan.addReplaceWhere(message);
    }
    return this;
  }

  @Override
  public DeltaWrite build() {
    return new Built();
  }

  private final class Built implements DeltaWrite, ClusteredWrite {
    @Override
    public Distribution requiredDistribution() {
      return distribution;
    }

    @Override
    public DeltaBatchWrite toBatch() {
      if (!aligned) {
        throw new IllegalArgumentException(
            "The rows must have the table's columns in their order; select them");
      }
      return planned();
    }

    /** Each batch of a stream goes to the latest version. */
    @Override
    public StreamingWrite toStreaming() {
      plan.setTarget(plan.getTarget().toBuilder().clearPinned());
      return planned();
    }

    @Override
    public String toString() {
      return "LancetWrite " + plan.getMode();
    }
  }

  private LancetWrite planned() {
    return new LancetWrite(
        Engine.call(Request.newBuilder().setPlanWrite(plan)).getWritePlan(), info.queryId());
  }
}
