package io.lancet.spark;

import com.google.protobuf.ByteString;
import io.lancet.proto.ColumnPath;
import io.lancet.proto.Field;
import io.lancet.proto.SqlType;
import io.lancet.proto.Value;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.spark.sql.catalyst.util.ArrayBasedMapData;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.catalyst.util.GenericArrayData;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.CharType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.DateType;
import org.apache.spark.sql.types.DayTimeIntervalType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.IntegerType;
import org.apache.spark.sql.types.MapType;
import org.apache.spark.sql.types.MetadataBuilder;
import org.apache.spark.sql.types.NullType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.types.UserDefinedType;
import org.apache.spark.sql.types.VarcharType;
import org.apache.spark.unsafe.types.UTF8String;
import scala.Tuple2;

/** Spark's types and values, to and from their messages. */
public final class Types {
  private static final Map<DataType, SqlType.Kind> KINDS = new HashMap<>();
  private static final Map<SqlType.Kind, DataType> TYPES = new HashMap<>();

  static {
    KINDS.put(DataTypes.NullType, SqlType.Kind.VOID);
    KINDS.put(DataTypes.BooleanType, SqlType.Kind.BOOLEAN);
    KINDS.put(DataTypes.ByteType, SqlType.Kind.TINYINT);
    KINDS.put(DataTypes.ShortType, SqlType.Kind.SMALLINT);
    KINDS.put(DataTypes.IntegerType, SqlType.Kind.INT);
    KINDS.put(DataTypes.LongType, SqlType.Kind.BIGINT);
    KINDS.put(DataTypes.FloatType, SqlType.Kind.FLOAT);
    KINDS.put(DataTypes.DoubleType, SqlType.Kind.DOUBLE);
    KINDS.put(DataTypes.StringType, SqlType.Kind.STRING);
    KINDS.put(DataTypes.BinaryType, SqlType.Kind.BINARY);
    KINDS.put(DataTypes.DateType, SqlType.Kind.DATE);
    KINDS.put(DataTypes.TimestampType, SqlType.Kind.TIMESTAMP);
    KINDS.put(DataTypes.TimestampNTZType, SqlType.Kind.TIMESTAMP_NTZ);
    KINDS.put(DataTypes.createDayTimeIntervalType(), SqlType.Kind.DAY_TIME_INTERVAL);
    KINDS.forEach((type, kind) -> TYPES.put(kind, type));
    // Any type would do: the scan refuses such a column by name.
    TYPES.put(SqlType.Kind.UNREADABLE, DataTypes.BinaryType);
  }

  private Types() {}

  public static StructType toSpark(List<Field> fields) {
    return new StructType(fields.stream().map(Types::toSpark).toArray(StructField[]::new));
  }

  private static StructField toSpark(Field field) {
    MetadataBuilder metadata = new MetadataBuilder();
    field
        .getMetadataMap()
        .forEach(
            (key, value) -> {
              if (key.startsWith("arrow.fixed-size")) {
                metadata.putLong(key, Long.parseLong(value));
              } else {
                metadata.putString(key, value);
              }
            });
    return new StructField(
        field.getName(), toSpark(field.getType()), field.getNullable(), metadata.build());
  }

  public static DataType toSpark(SqlType type) {
    switch (type.getKind()) {
      case DECIMAL:
        return new DecimalType(type.getPrecision(), type.getScale());
      case ARRAY:
        return new ArrayType(
            toSpark(type.getChildren(0).getType()), type.getChildren(0).getNullable());
      case MAP:
        Field value = type.getChildren(1);
        return new MapType(
            toSpark(type.getChildren(0).getType()), toSpark(value.getType()), value.getNullable());
      case STRUCT:
        return toSpark(type.getChildrenList());
      default:
        return TYPES.get(type.getKind());
    }
  }

  public static List<Field> toFields(StructType schema) {
    return Arrays.stream(schema.fields()).map(Types::toField).collect(Collectors.toList());
  }

  public static Field toField(StructField field) {
    Field.Builder message = toField(field.name(), field.dataType(), field.nullable());
    scala.collection.Iterator<Tuple2<String, Object>> entries = field.metadata().map().iterator();
    while (entries.hasNext()) {
      Tuple2<String, Object> entry = entries.next();
      message.putMetadata(entry._1(), String.valueOf(entry._2()));
    }
    return message.build();
  }

  private static Field.Builder toField(String name, DataType type, boolean nullable) {
    SqlType.Builder sql = SqlType.newBuilder();
    if (type instanceof UserDefinedType) {
      throw new UnsupportedOperationException(
          "Lancet does not store column '"
              + name
              + "' of a user-defined type; turn an MLlib vector into an array with"
              + " vector_to_array");
    } else if (type instanceof VarcharType || type instanceof CharType) {
      sql.setKind(SqlType.Kind.STRING);
      if (!SQLConf.get().charVarcharAsString()) {
        sql.setMaxCharacters(
            type instanceof CharType ? ((CharType) type).length() : ((VarcharType) type).length());
      }
    } else if (type instanceof DecimalType) {
      DecimalType decimal = (DecimalType) type;
      sql.setKind(SqlType.Kind.DECIMAL).setPrecision(decimal.precision()).setScale(decimal.scale());
    } else if (type instanceof ArrayType) {
      ArrayType array = (ArrayType) type;
      sql.setKind(SqlType.Kind.ARRAY)
          .addChildren(toField(name, array.elementType(), array.containsNull()));
    } else if (type instanceof MapType) {
      MapType map = (MapType) type;
      sql.setKind(SqlType.Kind.MAP)
          .addChildren(toField(name, map.keyType(), false))
          .addChildren(toField(name, map.valueType(), map.valueContainsNull()));
    } else if (type instanceof StructType) {
      sql.setKind(SqlType.Kind.STRUCT).addAllChildren(toFields((StructType) type));
    } else if (type instanceof DayTimeIntervalType) {
      sql.setKind(SqlType.Kind.DAY_TIME_INTERVAL);
    } else if (KINDS.containsKey(type)) {
      sql.setKind(KINDS.get(type));
    } else {
      throw new UnsupportedOperationException(
          "Lance cannot store column '"
              + name
              + "' of type "
              + type.sql()
              + "; cast it to another type");
    }
    return Field.newBuilder().setName(name).setType(sql).setNullable(nullable);
  }

  /** Whether values of this type can be compared in the scan. A collated string cannot. */
  public static boolean isComparable(DataType type) {
    return type instanceof DecimalType || KINDS.containsKey(type) && !(type instanceof NullType);
  }

  /** Takes Catalyst's form of a value of a comparable type. */
  public static Value toValue(Object value) {
    Value.Builder message = Value.newBuilder();
    if (value instanceof Boolean) {
      message.setBoolean((Boolean) value);
    } else if (value instanceof Float || value instanceof Double) {
      message.setFloating(((Number) value).doubleValue());
    } else if (value instanceof Decimal) {
      message.setDecimal(((Decimal) value).toJavaBigDecimal().unscaledValue().toString());
    } else if (value instanceof Number) {
      message.setInteger(((Number) value).longValue());
    } else if (value != null) {
      message.setBinary(
          ByteString.copyFrom(
              value instanceof UTF8String ? ((UTF8String) value).getBytes() : (byte[]) value));
    }
    return message.build();
  }

  /** Gives a value of a statement's or a function's result in Catalyst's form. */
  public static Object toCatalyst(Value value, DataType type) {
    switch (value.getKindCase()) {
      case BOOLEAN:
        return value.getBoolean();
      case INTEGER:
        return type instanceof IntegerType || type instanceof DateType
            ? (Object) (int) value.getInteger()
            : (Object) value.getInteger();
      case FLOATING:
        return value.getFloating();
      case BINARY:
        return UTF8String.fromBytes(value.getBinary().toByteArray());
      case LIST:
        if (type instanceof MapType) {
          DataType texts = DataTypes.createArrayType(DataTypes.StringType);
          return new ArrayBasedMapData(
              (ArrayData) toCatalyst(value.getList().getValues(0), texts),
              (ArrayData) toCatalyst(value.getList().getValues(1), texts));
        }
        DataType element = ((ArrayType) type).elementType();
        return new GenericArrayData(
            value.getList().getValuesList().stream()
                .map(item -> toCatalyst(item, element))
                .toArray());
      default:
        return null;
    }
  }

  public static String quoted(List<String> names) {
    return names.stream()
        .map(name -> "`" + name.replace("`", "``") + "`")
        .collect(Collectors.joining("."));
  }

  public static ColumnPath path(String... names) {
    return ColumnPath.newBuilder().addAllNames(Arrays.asList(names)).build();
  }
}
