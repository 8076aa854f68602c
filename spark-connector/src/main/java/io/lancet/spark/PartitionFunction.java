package io.lancet.spark;

import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.time.temporal.ChronoUnit;
import java.util.Locale;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.catalog.functions.BoundFunction;
import org.apache.spark.sql.connector.catalog.functions.ScalarFunction;
import org.apache.spark.sql.connector.catalog.functions.UnboundFunction;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.hash.Murmur3_x86_32;
import org.apache.spark.unsafe.types.UTF8String;

/**
 * A transform of {@code table/partitioning/transform.rs}, for Spark to shuffle by. A native call
 * for each row would cost more than the shuffle.
 */
final class PartitionFunction implements UnboundFunction, ScalarFunction<Integer> {
  static final String NAMES = "bucket|years|months|days|hours";
  private static final LocalDateTime EPOCH = LocalDateTime.of(1970, 1, 1, 0, 0);
  private static final long serialVersionUID = 1L;

  private final String name;
  private final DataType type;

  /** Null for a bucket. */
  private final ChronoUnit unit;

  PartitionFunction(String name, DataType type) {
    this.name = name;
    this.type = type;
    this.unit = name.equals("bucket") ? null : ChronoUnit.valueOf(name.toUpperCase(Locale.ROOT));
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public String description() {
    return "A term of PARTITIONED BY; see Lancet's docs/partitions.md";
  }

  /** Spark joins without a shuffle where this is equal. Iceberg's buckets have another hash. */
  @Override
  public String canonicalName() {
    return "lancet." + name + "(" + type.catalogString() + ")";
  }

  @Override
  public BoundFunction bind(StructType arguments) {
    String types =
        unit == null ? "(tiny|small|big)?int|string|date|timestamp.*" : "date|timestamp.*";
    DataType last = arguments.size() == 0 ? type : arguments.apply(arguments.size() - 1).dataType();
    if (!last.catalogString().matches(types)) {
      throw new UnsupportedOperationException(name + " takes no " + last.sql());
    }
    return new PartitionFunction(name, last);
  }

  @Override
  public DataType[] inputTypes() {
    return unit == null ? new DataType[] {DataTypes.IntegerType, type} : new DataType[] {type};
  }

  @Override
  public DataType resultType() {
    return DataTypes.IntegerType;
  }

  @Override
  public Integer produceResult(InternalRow row) {
    int last = row.numFields() - 1;
    Object value = row.isNullAt(last) ? null : row.get(last, type);
    if (unit == null) {
      return (hash(value) & Integer.MAX_VALUE) % row.getInt(0);
    } else if (value == null) {
      return null;
    }
    long seconds =
        value instanceof Long ? Math.floorDiv((Long) value, 1_000_000L) : 86_400L * (Integer) value;
    LocalDateTime time = LocalDateTime.ofEpochSecond(seconds, 0, ZoneOffset.UTC);
    long units = unit.between(EPOCH, time);
    return (int) (EPOCH.plus(units, unit).isAfter(time) ? units - 1 : units);
  }

  private static int hash(Object value) {
    if (value instanceof UTF8String) {
      UTF8String text = (UTF8String) value;
      return Murmur3_x86_32.hashUnsafeBytes(
          text.getBaseObject(), text.getBaseOffset(), text.numBytes(), 0);
    } else if (value instanceof Long) {
      return Murmur3_x86_32.hashLong((Long) value, 0);
    }
    return value == null ? 0 : Murmur3_x86_32.hashInt(((Number) value).intValue(), 0);
  }
}
