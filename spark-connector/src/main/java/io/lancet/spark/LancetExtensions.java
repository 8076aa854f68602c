package io.lancet.spark;

import org.apache.spark.sql.SparkSessionExtensions;

/** The class to name in {@code spark.sql.extensions}. */
public class LancetExtensions
    extends scala.runtime.AbstractFunction1<SparkSessionExtensions, scala.runtime.BoxedUnit> {
  @Override
  public scala.runtime.BoxedUnit apply(SparkSessionExtensions extensions) {
    Bridge.get().inject(extensions);
    return scala.runtime.BoxedUnit.UNIT;
  }
}
