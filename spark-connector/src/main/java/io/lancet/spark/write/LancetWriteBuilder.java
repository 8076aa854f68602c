package io.lancet.spark.write;

import io.lancet.proto.FinishWrite;
import io.lancet.proto.PlanWrite;
import io.lancet.proto.Request;
import io.lancet.proto.WritePlan;
import io.lancet.spark.Engine;
import io.lancet.spark.scan.Predicates;
import java.util.Collections;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.connector.write.DeltaWrite;
import org.apache.spark.sql.connector.write.DeltaWriteBuilder;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.SupportsDynamicOverwrite;
import org.apache.spark.sql.connector.write.SupportsOverwriteV2;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.internal.connector.SupportsStreamingUpdateAsAppend;

/** Builds an append, an overwrite or a row-level write to a table that exists. */
public final class LancetWriteBuilder
    implements DeltaWriteBuilder,
        SupportsOverwriteV2,
        SupportsDynamicOverwrite,
        SupportsStreamingUpdateAsAppend {
  private final PlanWrite.Builder plan;
  private final LogicalWriteInfo info;
  private final FinishWrite.Builder finish = FinishWrite.newBuilder();

  public LancetWriteBuilder(PlanWrite.Builder plan, LogicalWriteInfo info) {
    this.plan = plan;
    this.info = info;
  }

  @Override
  public WriteBuilder truncate() {
    plan.setMode(WritePlan.Mode.TRUNCATE);
    return this;
  }

  /** A table is one partition. */
  @Override
  public WriteBuilder overwriteDynamicPartitions() {
    return truncate();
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
      finish.addReplaceWhere(message);
    }
    return this;
  }

  @Override
  public DeltaWrite build() {
    return new LancetWrite(
        finish.setPlan(Engine.call(Request.newBuilder().setPlanWrite(plan)).getWritePlan()).build(),
        info);
  }
}
