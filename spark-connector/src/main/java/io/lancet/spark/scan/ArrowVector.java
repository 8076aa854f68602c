package io.lancet.spark.scan;

import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.Arrays;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.MapType;
import org.apache.spark.sql.types.NullType;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarArray;
import org.apache.spark.sql.vectorized.ColumnarBatch;
import org.apache.spark.sql.vectorized.ColumnarMap;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.types.UTF8String;

/**
 * A column read in place from an Arrow C Data {@code ArrowArray}. The native side gives each Spark
 * type one layout, so the type alone says what the buffers hold.
 */
public final class ArrowVector extends ColumnVector {
  // Offsets of the members of struct ArrowArray.
  private static final int LENGTH = 0;
  private static final int NULL_COUNT = 8;
  private static final int OFFSET = 16;
  private static final int BUFFER_COUNT = 24;
  private static final int BUFFERS = 40;
  private static final int CHILDREN = 48;

  private static final int DECIMAL_BYTES = 16;

  private final int nulls;
  private final boolean allNull;

  /** The index, in the buffers, of row zero. */
  private final long first;

  /** Zero if no value is NULL. */
  private final long validity;

  /** Fixed-width values, bits, or offsets into {@link #bytes} or the children. */
  private final long values;

  private final long bytes;
  private final ArrowVector[] children;

  private ArrowVector(long array, DataType type, long parentOffset) {
    super(type);
    allNull = type instanceof NullType;
    nulls = (int) word(array + (allNull ? LENGTH : NULL_COUNT));
    first = parentOffset + word(array + OFFSET);
    validity = nulls == 0 ? 0 : buffer(array, 0);
    values = buffer(array, 1);
    bytes = buffer(array, 2);
    if (type instanceof StructType) {
      children = fields(array, (StructType) type, first);
    } else if (type instanceof ArrayType) {
      children =
          new ArrowVector[] {new ArrowVector(child(array, 0), ((ArrayType) type).elementType(), 0)};
    } else if (type instanceof MapType) {
      long entries = child(array, 0);
      StructType pair =
          new StructType()
              .add("key", ((MapType) type).keyType())
              .add("value", ((MapType) type).valueType());
      children = fields(entries, pair, word(entries + OFFSET));
    } else {
      children = null;
    }
  }

  public static ColumnarBatch batch(long struct, StructType columns) {
    return new ColumnarBatch(
        fields(struct, columns, word(struct + OFFSET)), (int) word(struct + LENGTH));
  }

  private static ArrowVector[] fields(long struct, StructType type, long offset) {
    ArrowVector[] fields = new ArrowVector[type.fields().length];
    Arrays.setAll(
        fields, i -> new ArrowVector(child(struct, i), type.fields()[i].dataType(), offset));
    return fields;
  }

  private static long word(long address) {
    return Platform.getLong(null, address);
  }

  private static long buffer(long array, int index) {
    return index < word(array + BUFFER_COUNT) ? word(word(array + BUFFERS) + 8L * index) : 0;
  }

  private static long child(long array, int index) {
    return word(word(array + CHILDREN) + 8L * index);
  }

  private boolean bit(long bits, int row) {
    long index = first + row;
    return (Platform.getByte(null, bits + (index >> 3)) >> (index & 7) & 1) != 0;
  }

  /** The reader frees the batch. Spark closes vectors on some versions and not on others. */
  @Override
  public void close() {}

  @Override
  public boolean hasNull() {
    return nulls > 0;
  }

  @Override
  public int numNulls() {
    return nulls;
  }

  @Override
  public boolean isNullAt(int row) {
    return validity == 0 ? allNull : !bit(validity, row);
  }

  @Override
  public boolean getBoolean(int row) {
    return bit(values, row);
  }

  @Override
  public byte getByte(int row) {
    return Platform.getByte(null, values + first + row);
  }

  @Override
  public short getShort(int row) {
    return Platform.getShort(null, values + 2 * (first + row));
  }

  @Override
  public int getInt(int row) {
    return Platform.getInt(null, values + 4 * (first + row));
  }

  @Override
  public long getLong(int row) {
    return word(values + 8 * (first + row));
  }

  @Override
  public float getFloat(int row) {
    return Platform.getFloat(null, values + 4 * (first + row));
  }

  @Override
  public double getDouble(int row) {
    return Platform.getDouble(null, values + 8 * (first + row));
  }

  @Override
  public Decimal getDecimal(int row, int precision, int scale) {
    if (isNullAt(row)) {
      return null;
    }
    long address = values + DECIMAL_BYTES * (first + row);
    if (precision <= Decimal.MAX_LONG_DIGITS()) {
      return Decimal.createUnsafe(word(address), precision, scale);
    }
    byte[] bigEndian = new byte[DECIMAL_BYTES];
    for (int i = 0; i < DECIMAL_BYTES; i++) {
      bigEndian[i] = Platform.getByte(null, address + DECIMAL_BYTES - 1 - i);
    }
    return Decimal.apply(new BigDecimal(new BigInteger(bigEndian), scale), precision, scale);
  }

  @Override
  public UTF8String getUTF8String(int row) {
    int start = getInt(row);
    return isNullAt(row)
        ? null
        : UTF8String.fromAddress(null, bytes + start, getInt(row + 1) - start);
  }

  @Override
  public byte[] getBinary(int row) {
    return isNullAt(row) ? null : getUTF8String(row).getBytes();
  }

  @Override
  public ColumnarArray getArray(int row) {
    int start = getInt(row);
    return isNullAt(row) ? null : new ColumnarArray(children[0], start, getInt(row + 1) - start);
  }

  @Override
  public ColumnarMap getMap(int row) {
    int start = getInt(row);
    return isNullAt(row)
        ? null
        : new ColumnarMap(children[0], children[1], start, getInt(row + 1) - start);
  }

  @Override
  public ColumnVector getChild(int ordinal) {
    return children[ordinal];
  }
}
