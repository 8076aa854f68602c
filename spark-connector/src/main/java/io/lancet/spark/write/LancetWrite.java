package io.lancet.spark.write;

import io.lancet.jni.Messages;
import io.lancet.proto.Epoch;
import io.lancet.proto.FinishWrite;
import io.lancet.proto.Request;
import io.lancet.proto.Written;
import io.lancet.spark.Bridge;
import io.lancet.spark.Engine;
import io.lancet.spark.Types;
import java.util.Arrays;
import java.util.Objects;
import org.apache.spark.sql.connector.write.DeltaBatchWrite;
import org.apache.spark.sql.connector.write.DeltaWrite;
import org.apache.spark.sql.connector.write.DeltaWriterFactory;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.PhysicalWriteInfo;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.connector.write.streaming.StreamingDataWriterFactory;
import org.apache.spark.sql.connector.write.streaming.StreamingWrite;
import org.apache.spark.sql.types.StructType;

/** The driver's side of any write: batch, streaming or row-level. */
public final class LancetWrite implements DeltaWrite, DeltaBatchWrite, StreamingWrite {
  private final FinishWrite finish;
  private final LogicalWriteInfo info;
  private final Envelope envelope = Bridge.get().envelope();
  private boolean commitTried;

  /** Only a stream needs {@code info}. */
  public LancetWrite(FinishWrite finish, LogicalWriteInfo info) {
    this.finish = finish;
    this.info = info;
  }

  @Override
  public DeltaBatchWrite toBatch() {
    return this;
  }

  /** Spark matches a batch's columns to the table's, but not a stream's. */
  @Override
  public StreamingWrite toStreaming() {
    StructType table = Types.toSpark(finish.getPlan().getFieldsList());
    if (!table.catalogString().equalsIgnoreCase(info.schema().catalogString())) {
      throw new IllegalArgumentException(
          "The stream has "
              + info.schema().sql()
              + " and the table has "
              + table.sql()
              + "; select and cast the stream's columns to match");
    }
    return this;
  }

  @Override
  public DeltaWriterFactory createBatchWriterFactory(PhysicalWriteInfo tasks) {
    return new RowWriter.Factory(finish.getPlan(), envelope);
  }

  @Override
  public StreamingDataWriterFactory createStreamingWriterFactory(PhysicalWriteInfo tasks) {
    return new RowWriter.Factory(finish.getPlan(), envelope);
  }

  /** Only the driver commits, and the coordinator would deny a retried task for ever. */
  @Override
  public boolean useCommitCoordinator() {
    return false;
  }

  private FinishWrite.Builder with(WriterCommitMessage[] results) {
    FinishWrite.Builder request = finish.toBuilder();
    Arrays.stream(results)
        .filter(Objects::nonNull)
        .forEach(
            result -> request.addWritten(Messages.decode(Written.parser(), envelope.open(result))));
    return request;
  }

  private void commit(FinishWrite.Builder request) {
    commitTried = true;
    Engine.call(Request.newBuilder().setCommitWrite(request));
  }

  @Override
  public void commit(WriterCommitMessage[] results) {
    commit(with(results));
  }

  @Override
  public void commit(long epoch, WriterCommitMessage[] results) {
    // Epochs are numbered by checkpoint, so only the checkpoint's own id can tell a replay.
    commit(with(results).setEpoch(Epoch.newBuilder().setQueryId(info.queryId()).setNumber(epoch)));
  }

  /** Once a commit was tried, only that commit can know whether the files are in use. */
  @Override
  public void abort(WriterCommitMessage[] results) {
    if (!commitTried) {
      Engine.call(Request.newBuilder().setAbortWrite(with(results)));
    }
  }

  @Override
  public void abort(long epoch, WriterCommitMessage[] results) {
    abort(results);
  }

  @Override
  public String description() {
    return "LancetWrite " + finish.getPlan().getMode();
  }

  @Override
  public String toString() {
    return description();
  }
}
