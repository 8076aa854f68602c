package io.lancet.spark.write;

import io.lancet.jni.Call;
import io.lancet.proto.Reply;
import io.lancet.spark.Engine;
import java.util.Arrays;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.Platform;

/** Feeds rows to a native call, a buffer at a time. {@code write/rows.rs} has the format. */
public final class RowFeed implements AutoCloseable {
  public static final int INSERT = 0;
  static final int UPDATE = 1;
  static final int DELETE = 2;

  /** A record of an address alone, as a deletion is. */
  public static final int ADDRESS = DELETE;

  private static final int HEADER_BYTES = 16;

  private final Call call;
  private final StructType schema;
  private final int batchRows;
  private final int batchBytes;
  private UnsafeProjection toUnsafe;
  private byte[] buffer = new byte[64 << 10];
  private int length;
  private int rows;

  public RowFeed(byte[] request, StructType schema, int batchRows, int batchBytes) {
    this.call = Engine.start(request);
    this.schema = schema;
    this.batchRows = batchRows;
    this.batchBytes = batchBytes;
  }

  /** A deletion has no row, and an insertion no address. */
  public void add(int change, long address, InternalRow row) {
    UnsafeRow unsafe = row == null ? null : unsafe(row);
    int size = unsafe == null ? 0 : unsafe.getSizeInBytes();
    int end = Math.addExact(length + HEADER_BYTES, size);
    if (end > buffer.length) {
      buffer =
          Arrays.copyOf(
              buffer, Math.max(end, (int) Math.min(2L * buffer.length, batchBytes + (1L << 20))));
    }
    long at = (long) Platform.BYTE_ARRAY_OFFSET + length;
    Platform.putInt(buffer, at, change);
    Platform.putInt(buffer, at + 4, size);
    Platform.putLong(buffer, at + 8, address);
    if (unsafe != null) {
      unsafe.writeToMemory(buffer, at + HEADER_BYTES);
    }
    length = end;
    if (++rows >= batchRows || length >= batchBytes) {
      flush();
    }
  }

  private UnsafeRow unsafe(InternalRow row) {
    if (row instanceof UnsafeRow) {
      return (UnsafeRow) row;
    }
    if (toUnsafe == null) {
      toUnsafe = UnsafeProjection.create(schema);
    }
    return toUnsafe.apply(row);
  }

  private void flush() {
    call.feed(buffer, length);
    length = 0;
    rows = 0;
  }

  /** Ends the rows with an empty buffer, and waits for the call's outcome. */
  public Reply finish() {
    if (rows > 0) {
      flush();
    }
    flush();
    return call.next();
  }

  @Override
  public void close() {
    call.close();
  }
}
