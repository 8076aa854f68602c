package io.lancet.spark;

import io.lancet.proto.PartitionField;
import java.util.ArrayList;
import java.util.List;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.Expressions;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.Transform;

/** The terms of PARTITIONED BY, to and from their messages. */
public final class Partitions {
  private Partitions() {}

  static List<PartitionField> toFields(Transform[] terms) {
    List<PartitionField> fields = new ArrayList<>();
    for (Transform term : terms) {
      PartitionField.Builder field = PartitionField.newBuilder().setTransform(term.name());
      for (Expression argument : term.arguments()) {
        if (argument instanceof NamedReference) {
          field.addColumns(Types.path(((NamedReference) argument).fieldNames()));
        } else {
          field.addConstants(argument.describe());
        }
      }
      fields.add(field.build());
    }
    return fields;
  }

  public static Transform[] toSpark(List<PartitionField> fields) {
    return fields.stream().map(Partitions::toSpark).toArray(Transform[]::new);
  }

  /** Spark compares transforms by their class, so each is made by its own method. */
  private static Transform toSpark(PartitionField field) {
    String column = Types.quoted(field.getColumns(0).getNamesList());
    switch (field.getTransform()) {
      case "bucket":
        return Expressions.bucket(Integer.parseInt(field.getConstants(0)), column);
      case "years":
        return Expressions.years(column);
      case "months":
        return Expressions.months(column);
      case "days":
        return Expressions.days(column);
      case "hours":
        return Expressions.hours(column);
      default:
        return Expressions.identity(column);
    }
  }
}
