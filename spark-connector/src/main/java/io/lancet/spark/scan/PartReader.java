package io.lancet.spark.scan;

import io.lancet.jni.Call;
import io.lancet.jni.Messages;
import io.lancet.proto.ReadScan;
import io.lancet.proto.Reply;
import io.lancet.proto.Request;
import io.lancet.spark.Engine;
import java.util.Objects;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;
import org.apache.spark.sql.connector.read.HasPartitionKey;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.vectorized.ColumnarBatch;

/** Reads one part of a scan. A batch's memory is the call's, and lasts until the next batch. */
final class PartReader implements PartitionReader<ColumnarBatch> {
  private final Call call;
  private final StructType columns;
  private Reply reply = Reply.getDefaultInstance();

  private PartReader(ReadScan.Builder task, StructType columns) {
    this.call = Engine.start(Request.newBuilder().setReadScan(task));
    this.columns = columns;
  }

  @Override
  public boolean next() {
    if (!reply.hasDone()) {
      reply = call.next();
    }
    return reply.hasBatch();
  }

  @Override
  public ColumnarBatch get() {
    return ArrowVector.batch(reply.getBatch(), columns);
  }

  @Override
  public CustomTaskMetric[] currentMetricsValues() {
    return ScanMetric.values(reply.getMetrics());
  }

  @Override
  public void close() {
    call.close();
  }

  static final class Part implements HasPartitionKey {
    private static final long serialVersionUID = 1L;

    /** The fields of a ReadScan that are this part's own. */
    private final byte[] task;

    private final transient String[] locations;
    private final transient InternalRow key;

    Part(byte[] task, String[] locations, InternalRow key) {
      this.task = task;
      this.locations = locations;
      this.key = key;
    }

    @Override
    public InternalRow partitionKey() {
      return key;
    }

    @Override
    public String[] preferredLocations() {
      return locations;
    }
  }

  static final class Factory implements PartitionReaderFactory {
    private static final long serialVersionUID = 1L;

    private final StructType columns;

    /** The fields of a ReadScan that all parts share. */
    private volatile byte[] shared;

    Factory(StructType columns) {
      this.columns = columns;
    }

    void prepare(ReadScan task) {
      shared = task.toByteArray();
    }

    @Override
    public boolean supportColumnarReads(InputPartition part) {
      return true;
    }

    @Override
    public PartitionReader<ColumnarBatch> createColumnarReader(InputPartition part) {
      ReadScan own = Messages.decode(ReadScan.parser(), ((Part) part).task);
      Objects.requireNonNull(
          shared, "Spark ran a Lancet scan without asking for its driver metrics");
      return new PartReader(
          Messages.decode(ReadScan.parser(), shared).toBuilder().mergeFrom(own), columns);
    }

    @Override
    public PartitionReader<InternalRow> createReader(InputPartition part) {
      throw new UnsupportedOperationException("Lancet reads in batches");
    }
  }
}
