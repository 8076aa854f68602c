package io.lancet.spark.write;

import io.lancet.jni.Messages;
import io.lancet.proto.Request;
import io.lancet.proto.WritePlan;
import io.lancet.spark.Types;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.write.DataWriter;
import org.apache.spark.sql.connector.write.DeltaWriter;
import org.apache.spark.sql.connector.write.DeltaWriterFactory;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.connector.write.streaming.StreamingDataWriterFactory;

/** One task attempt's writer. It writes files of its own, so attempts cannot collide. */
final class RowWriter implements DeltaWriter<InternalRow> {
  private final RowFeed feed;
  private final Envelope envelope;

  private RowWriter(WritePlan plan, Envelope envelope) {
    this.envelope = envelope;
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
    return envelope.seal(feed.finish().getWritten().toByteArray());
  }

  @Override
  public void abort() {
    close();
  }

  @Override
  public void close() {
    feed.close();
  }

  static final class Factory implements DeltaWriterFactory, StreamingDataWriterFactory {
    private static final long serialVersionUID = 1L;

    private final byte[] plan;
    private final Envelope envelope;

    Factory(WritePlan plan, Envelope envelope) {
      this.plan = plan.toByteArray();
      this.envelope = envelope;
    }

    @Override
    public DeltaWriter<InternalRow> createWriter(int partition, long task) {
      return new RowWriter(Messages.decode(WritePlan.parser(), plan), envelope);
    }

    @Override
    public DataWriter<InternalRow> createWriter(int partition, long task, long epoch) {
      return createWriter(partition, task);
    }
  }
}
