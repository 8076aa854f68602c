package io.lancet.spark;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.catalog.functions.BoundFunction;
import org.apache.spark.sql.connector.catalog.functions.ScalarFunction;
import org.apache.spark.sql.connector.catalog.functions.UnboundFunction;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;

/** Lets a function be qualified by the catalog. An analysis rule swaps it for the real one. */
public final class CatalogFunction implements UnboundFunction, ScalarFunction<Object> {
  public static final List<String> NAMES =
      Collections.unmodifiableList(
          Arrays.asList(
              "lance_match",
              "lance_phrase",
              "lance_match_phrase",
              "lance_multi_match",
              "lance_query",
              "lance_explain",
              "lance_highlight",
              "lance_tokenize"));

  private static final long serialVersionUID = 1L;

  private final String name;
  private final DataType[] inputs;

  CatalogFunction(String name, DataType[] inputs) {
    this.name = name;
    this.inputs = inputs.clone();
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public String description() {
    return "Full-text search; see Lancet's docs/fts.md";
  }

  @Override
  public BoundFunction bind(StructType arguments) {
    if (!Bridge.get().isAttached(SparkSession.active())) {
      throw new UnsupportedOperationException(
          "Lancet's search functions are off. " + Bridge.TURN_ON);
    }
    return new CatalogFunction(
        name,
        Arrays.stream(arguments.fields()).map(StructField::dataType).toArray(DataType[]::new));
  }

  @Override
  public DataType[] inputTypes() {
    return inputs.clone();
  }

  @Override
  public DataType resultType() {
    return resultOf(name);
  }

  public static DataType resultOf(String function) {
    if (function.equals("lance_explain")) {
      return DataType.fromDDL(
          "ARRAY<STRUCT<search STRING, `column` STRING, term STRING, tf DOUBLE, length DOUBLE,"
              + " average_length DOUBLE, df BIGINT, n BIGINT, idf DOUBLE, boost DOUBLE, score"
              + " DOUBLE>>");
    } else if (function.equals("lance_tokenize")) {
      return DataTypes.createArrayType(DataTypes.StringType, false);
    }
    return function.equals("lance_highlight") ? DataTypes.StringType : DataTypes.BooleanType;
  }

  @Override
  public Object produceResult(InternalRow arguments) {
    throw new IllegalStateException(name + " was not bound. " + Bridge.TURN_ON);
  }
}
