package io.lancet.spark;

import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.catalog.functions.BoundFunction;
import org.apache.spark.sql.connector.catalog.functions.ScalarFunction;
import org.apache.spark.sql.connector.catalog.functions.UnboundFunction;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;

/** {@link Lancet#attach} for clients that can send only SQL, such as those of Spark Connect. */
public final class AttachFunction implements UnboundFunction, ScalarFunction<Boolean> {
  static final String NAME = "lancet_attach";

  private static final long serialVersionUID = 1L;

  @Override
  public String name() {
    return NAME;
  }

  @Override
  public String description() {
    return "Turns on Lancet's functions and statements in this session";
  }

  /** Binding is the step that is sure to run on the driver, in the caller's session. */
  @Override
  public BoundFunction bind(StructType arguments) {
    Lancet.attach(SparkSession.active());
    return this;
  }

  @Override
  public DataType[] inputTypes() {
    return new DataType[0];
  }

  @Override
  public DataType resultType() {
    return DataTypes.BooleanType;
  }

  @Override
  public Boolean produceResult(InternalRow arguments) {
    return true;
  }
}
