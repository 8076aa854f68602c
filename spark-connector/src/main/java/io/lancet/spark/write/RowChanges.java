package io.lancet.spark.write;

import io.lancet.proto.PlanWrite;
import io.lancet.proto.TableRef;
import io.lancet.proto.WritePlan;
import io.lancet.spark.scan.LancetScanBuilder;
import org.apache.spark.sql.connector.expressions.Expressions;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.connector.write.DeltaWriteBuilder;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.SupportsDelta;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** DELETE, UPDATE or MERGE. Its scan and its commit are of one version, so no update is lost. */
public final class RowChanges implements SupportsDelta {
  private final String table;
  private final TableRef version;
  private final StructType schema;
  private final Command command;

  public RowChanges(String table, TableRef version, StructType schema, Command command) {
    this.table = table;
    this.version = version;
    this.schema = schema;
    this.command = command;
  }

  @Override
  public Command command() {
    return command;
  }

  @Override
  public NamedReference[] rowId() {
    return new NamedReference[] {Expressions.column("_rowaddr")};
  }

  @Override
  public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
    return new LancetScanBuilder(table, version, schema, options);
  }

  @Override
  public DeltaWriteBuilder newWriteBuilder(LogicalWriteInfo info) {
    PlanWrite.Builder plan =
        PlanWrite.newBuilder()
            .setTable(version)
            .setMode(WritePlan.Mode.CHANGE)
            .setSerializable(command == Command.MERGE);
    return new LancetWriteBuilder(plan.putAllOptions(info.options()), info);
  }
}
