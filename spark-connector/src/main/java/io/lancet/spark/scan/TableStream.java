package io.lancet.spark.scan;

import io.lancet.proto.ChangeRange;
import io.lancet.proto.ReadScan;
import io.lancet.proto.Request;
import io.lancet.proto.ScanSpec;
import io.lancet.spark.Engine;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.streaming.MicroBatchStream;
import org.apache.spark.sql.connector.read.streaming.Offset;
import org.apache.spark.sql.connector.read.streaming.ReadAllAvailable;
import org.apache.spark.sql.connector.read.streaming.ReadLimit;
import org.apache.spark.sql.connector.read.streaming.SupportsTriggerAvailableNow;

/** A table as a streaming source. Only the native side reads its offsets. */
final class TableStream implements MicroBatchStream, SupportsTriggerAvailableNow {
  private final String table;
  private final ChangeRange.Builder range;
  private final PartitionReaderFactory readers;
  private final ReadScan.Builder task;

  TableStream(String table, ScanSpec spec, PartitionReaderFactory readers, ReadScan.Builder task) {
    this.task = task;
    this.table = table;
    this.range = ChangeRange.newBuilder().setSpec(spec);
    this.readers = readers;
  }

  static InputPartition[] parts(ChangeRange.Builder range, ReadScan.Builder task) {
    return Engine.call(Request.newBuilder().setPlanChanges(range))
        .getScanPlan()
        .getPartsList()
        .stream()
        .map(part -> task.clone().setPart(part).build().toByteArray())
        .map(bytes -> new PartReader.Part(bytes, new String[0], null))
        .toArray(InputPartition[]::new);
  }

  @Override
  public Offset deserializeOffset(String json) {
    return new Offset() {
      @Override
      public String json() {
        return json;
      }
    };
  }

  @Override
  public Offset initialOffset() {
    return deserializeOffset("{}");
  }

  /** It stands for the limits among the options, and tells their triggers from Trigger.Once. */
  @Override
  public ReadLimit getDefaultReadLimit() {
    return ReadLimit.maxFiles(1);
  }

  @Override
  public void prepareForTriggerAvailableNow() {
    Request.Builder latest = Request.newBuilder().setRefreshTable(range.getSpec().getTable());
    range.setLastVersion(Engine.call(latest).getTableRef().getVersion());
  }

  @Override
  public Offset latestOffset(Offset start, ReadLimit limit) {
    ChangeRange.Builder next =
        range.clone().setStart(start.json()).setUnlimited(limit instanceof ReadAllAvailable);
    return deserializeOffset(Engine.call(Request.newBuilder().setNextOffset(next)).getText());
  }

  @Override
  public Offset latestOffset() {
    throw new UnsupportedOperationException("Spark gives this source a start and a limit");
  }

  @Override
  public InputPartition[] planInputPartitions(Offset start, Offset end) {
    return parts(range.clone().setStart(start.json()).setEnd(end.json()), task);
  }

  @Override
  public PartitionReaderFactory createReaderFactory() {
    return readers;
  }

  @Override
  public void commit(Offset end) {}

  @Override
  public void stop() {}

  @Override
  public String toString() {
    return "LancetStream " + table;
  }
}
