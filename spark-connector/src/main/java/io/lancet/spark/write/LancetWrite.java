package io.lancet.spark.write;

import io.lancet.jni.Messages;
import io.lancet.proto.Epoch;
import io.lancet.proto.FinishWrite;
import io.lancet.proto.Request;
import io.lancet.proto.WritePlan;
import io.lancet.proto.Written;
import io.lancet.spark.Bridge;
import io.lancet.spark.Engine;
import java.util.Arrays;
import java.util.Objects;
import org.apache.spark.sql.connector.write.DeltaBatchWrite;
import org.apache.spark.sql.connector.write.DeltaWriterFactory;
import org.apache.spark.sql.connector.write.PhysicalWriteInfo;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.connector.write.streaming.StreamingDataWriterFactory;
import org.apache.spark.sql.connector.write.streaming.StreamingWrite;

/** The driver's side of any write: batch, streaming or row-level. */
public final class LancetWrite implements DeltaBatchWrite, StreamingWrite {
  private final WritePlan plan;
  private final String queryId;
  private final Envelope envelope = Bridge.get().envelope();
  private boolean commitTried;

  /** Only a stream needs {@code queryId}. */
  public LancetWrite(WritePlan plan, String queryId) {
    this.plan = plan;
    this.queryId = queryId;
  }

  @Override
  public DeltaWriterFactory createBatchWriterFactory(PhysicalWriteInfo tasks) {
    return new RowWriter.Factory(plan, envelope);
  }

  @Override
  public StreamingDataWriterFactory createStreamingWriterFactory(PhysicalWriteInfo tasks) {
    return new RowWriter.Factory(plan, envelope);
  }

  /** Only the driver commits, and the coordinator would deny a retried task for ever. */
  @Override
  public boolean useCommitCoordinator() {
    return false;
  }

  private FinishWrite.Builder with(WriterCommitMessage[] results) {
    FinishWrite.Builder request = FinishWrite.newBuilder().setPlan(plan);
    Arrays.stream(results)
        .filter(Objects::nonNull)
        .forEach(
            result -> request.addWritten(Messages.decode(Written.parser(), envelope.open(result))));
    return request;
  }

  private void commit(FinishWrite.Builder request) {
    commitTried = true;
    Engine.call(Request.newBuilder().setCommitWrite(request));
    Bridge.get().versions().follow(plan.getTable());
  }

  @Override
  public void commit(WriterCommitMessage[] results) {
    commit(with(results));
  }

  @Override
  public void commit(long epoch, WriterCommitMessage[] results) {
    // Epochs are numbered by checkpoint, so only the checkpoint's own id can tell a replay.
    commit(with(results).setEpoch(Epoch.newBuilder().setQueryId(queryId).setNumber(epoch)));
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
  public String toString() {
    return "LancetWrite " + plan.getMode();
  }
}
