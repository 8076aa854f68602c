package io.lancet.spark.write;

import io.lancet.jni.Messages;
import io.lancet.proto.Request;
import io.lancet.proto.WritePlan;
import io.lancet.proto.Written;
import io.lancet.spark.Types;
import java.util.function.Supplier;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.write.DataWriter;
import org.apache.spark.sql.connector.write.DeltaWriter;
import org.apache.spark.sql.connector.write.DeltaWriterFactory;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.connector.write.streaming.StreamingDataWriterFactory;

/** One task attempt's writer. It writes files of its own, so attempts cannot collide. */
final class RowWriter implements DeltaWriter<InternalRow> {
  private final RowFeed feed;

  private RowWriter(WritePlan plan) {
    byte[] request = Request.newBuilder().setWriteRows(plan).build().toByteArray();
    feed =
        new RowFeed(
            request,
            Types.toSpark(plan.getFieldsList()),
            plan.getBatchRows(),
            plan.getBatchBytes());
  }

  @Override
  public void insert(InternalRow row) {
    feed.add(RowFeed.INSERT, 0, row);
  }

  @Override
  public void update(InternalRow metadata, InternalRow id, InternalRow row) {
    feed.add(RowFeed.UPDATE, id.getLong(0), row);
  }

  @Override
  public void delete(InternalRow metadata, InternalRow id) {
    feed.add(RowFeed.DELETE, id.getLong(0), null);
  }

  @Override
  public WriterCommitMessage commit() {
    return new Result(feed.finish().getWritten().toByteArray());
  }

  @Override
  public void abort() {
    close();
  }

  @Override
  public void close() {
    feed.close();
  }

  static final class Result implements WriterCommitMessage, Supplier<byte[]> {
    private static final long serialVersionUID = 1L;

    private final byte[] written;

    Result(byte[] written) {
      this.written = written;
    }

    @Override
    public byte[] get() {
      return written;
    }

    /** In local mode a result may be of the executor's copy of this class, so no cast names it. */
    static Written written(WriterCommitMessage result) {
      return Messages.decode(Written.parser(), (byte[]) ((Supplier<?>) result).get());
    }
  }

  static final class Factory implements DeltaWriterFactory, StreamingDataWriterFactory {
    private static final long serialVersionUID = 1L;

    private final byte[] plan;

    Factory(WritePlan plan) {
      this.plan = plan.toByteArray();
    }

    @Override
    public DeltaWriter<InternalRow> createWriter(int partition, long task) {
      return new RowWriter(Messages.decode(WritePlan.parser(), plan));
    }

    @Override
    public DataWriter<InternalRow> createWriter(int partition, long task, long epoch) {
      return createWriter(partition, task);
    }
  }
}
