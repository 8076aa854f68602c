package io.lancet.spark;

import io.lancet.proto.FinishWrite;
import io.lancet.proto.Name;
import io.lancet.proto.Request;
import io.lancet.proto.StageTable;
import io.lancet.proto.WritePlan;
import io.lancet.spark.write.LancetWrite;
import java.util.EnumSet;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.connector.catalog.StagedTable;
import org.apache.spark.sql.connector.catalog.SupportsWrite;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.SupportsTruncate;
import org.apache.spark.sql.connector.write.Write;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.types.StructType;

/** A table that its first write creates or replaces, in one commit. */
final class PendingTable implements StagedTable, SupportsWrite {
  private final String name;
  private final WritePlan plan;
  private final LancetWrite empty;
  private boolean written;

  PendingTable(
      Name name,
      StageTable.Mode mode,
      StructType schema,
      Transform[] partitions,
      Map<String, String> properties) {
    if (partitions != null && partitions.length > 0) {
      throw new UnsupportedOperationException(
          "Lancet does not partition or bucket tables; sort the rows by the column and give it a"
              + " zonemap index");
    }
    StageTable.Builder stage =
        StageTable.newBuilder()
            .setName(name)
            .setMode(mode)
            .addAllFields(Types.toFields(schema))
            .putAllProperties(properties);
    this.name = name.getParts(name.getPartsCount() - 1).replaceAll("//[^/]*@|\\?.*", "");
    this.plan = Engine.call(Request.newBuilder().setStageTable(stage)).getWritePlan();
    this.empty = new LancetWrite(FinishWrite.newBuilder().setPlan(plan).build(), null);
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public StructType schema() {
    return Types.toSpark(plan.getFieldsList());
  }

  @Override
  public Set<TableCapability> capabilities() {
    return EnumSet.of(TableCapability.BATCH_WRITE, TableCapability.TRUNCATE);
  }

  @Override
  public WriteBuilder newWriteBuilder(LogicalWriteInfo write) {
    if (plan.getMode() == WritePlan.Mode.REGISTER) {
      throw new IllegalArgumentException(
          "A Lance table exists at that LOCATION; leave out AS SELECT to register it");
    }
    written = true;
    WritePlan withOptions = plan.toBuilder().putAllOptions(write.options()).build();
    return new SupportsTruncate() {
      @Override
      public WriteBuilder truncate() {
        return this;
      }

      @Override
      public Write build() {
        return new LancetWrite(FinishWrite.newBuilder().setPlan(withOptions).build(), null);
      }
    };
  }

  /** A write has committed by now, if there was one. */
  @Override
  public void commitStagedChanges() {
    if (!written) {
      empty.commit(new WriterCommitMessage[0]);
    }
  }

  @Override
  public void abortStagedChanges() {
    empty.abort(new WriterCommitMessage[0]);
  }
}
