package io.lancet.spark.scan;

import io.lancet.proto.Comparison;
import io.lancet.proto.HiddenColumn;
import io.lancet.proto.Predicate;
import io.lancet.spark.Types;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.GeneralScalarExpression;
import org.apache.spark.sql.connector.expressions.Literal;
import org.apache.spark.sql.connector.expressions.LiteralValue;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;

/** Spark's predicates as messages. One that has no message stays with Spark. */
public final class Predicates {
  /** Each level of a predicate is two levels of a message, and decoders stop at a hundred. */
  private static final int MAX_DEPTH = 40;

  private static final Map<String, Comparison.Operator> OPERATORS = new HashMap<>();
  private static final Map<String, String> MIRRORED = new HashMap<>();

  static {
    OPERATORS.put("=", Comparison.Operator.IN);
    OPERATORS.put("IN", Comparison.Operator.IN);
    OPERATORS.put("<", Comparison.Operator.LESS);
    OPERATORS.put("<=", Comparison.Operator.LESS_OR_EQUAL);
    OPERATORS.put(">", Comparison.Operator.GREATER);
    OPERATORS.put(">=", Comparison.Operator.GREATER_OR_EQUAL);
    OPERATORS.put("STARTS_WITH", Comparison.Operator.STARTS_WITH);
    OPERATORS.put("ENDS_WITH", Comparison.Operator.ENDS_WITH);
    OPERATORS.put("CONTAINS", Comparison.Operator.CONTAINS);
    for (String name : new String[] {"=", "<>", "<=>"}) {
      MIRRORED.put(name, name);
    }
    for (String orEqual : new String[] {"", "="}) {
      MIRRORED.put("<" + orEqual, ">" + orEqual);
      MIRRORED.put(">" + orEqual, "<" + orEqual);
    }
  }

  private final StructType schema;
  private final Map<String, HiddenColumn> hidden;

  public Predicates(StructType schema, Map<String, HiddenColumn> hidden) {
    this.schema =
        schema
            .add("_rowid", DataTypes.LongType)
            .add("_rowaddr", DataTypes.LongType)
            .add("_fragid", DataTypes.IntegerType);
    this.hidden = hidden;
  }

  public static Predicate constant(boolean value) {
    return Predicate.newBuilder().setConstant(value).build();
  }

  private static Predicate not(Predicate operand) {
    return operand == null ? null : Predicate.newBuilder().setNegation(operand).build();
  }

  private static Predicate junction(boolean all, List<Predicate> operands) {
    if (operands.contains(null)) {
      return null;
    }
    Predicate.Junction.Builder junction = Predicate.Junction.newBuilder().addAllOperands(operands);
    return (all ? Predicate.newBuilder().setAll(junction) : Predicate.newBuilder().setAny(junction))
        .build();
  }

  /** Returns null if the scan cannot evaluate it. */
  public Predicate translate(Expression predicate) {
    return translate(predicate, 0);
  }

  private static String nameOf(Expression expression) {
    return expression instanceof GeneralScalarExpression
        ? ((GeneralScalarExpression) expression).name()
        : "";
  }

  private Predicate translate(Expression predicate, int depth) {
    String name = nameOf(predicate);
    Expression[] children = predicate.children();
    if (depth > MAX_DEPTH) {
      return null;
    } else if (name.startsWith("ALWAYS_")) {
      return constant(name.equals("ALWAYS_TRUE"));
    } else if (name.equals("NOT")) {
      return not(translate(children[0], depth + 1));
    } else if (name.equals("AND") || name.equals("OR")) {
      List<Predicate> operands = new ArrayList<>();
      Deque<Expression> pending = new ArrayDeque<>(Arrays.asList(children));
      while (!pending.isEmpty()) {
        Expression next = pending.pop();
        if (nameOf(next).equals(name)) {
          pending.push(next.children()[1]);
          pending.push(next.children()[0]);
        } else {
          operands.add(translate(next, depth + 1));
        }
      }
      return junction(name.equals("AND"), operands);
    } else if (predicate instanceof NamedReference) {
      return compare(
          "=",
          (NamedReference) predicate,
          Collections.singletonList(new LiteralValue<>(true, DataTypes.BooleanType)));
    } else if (name.equals("BOOLEAN_EXPRESSION")) {
      return translate(children[0], depth + 1);
    } else if (children.length > 0 && children[0] instanceof NamedReference) {
      return compare(
          name, (NamedReference) children[0], Arrays.asList(children).subList(1, children.length));
    } else if (MIRRORED.containsKey(name) && children[1] instanceof NamedReference) {
      return compare(
          MIRRORED.get(name), (NamedReference) children[1], Collections.singletonList(children[0]));
    }
    return null;
  }

  private Predicate compare(String name, NamedReference column, List<Expression> values) {
    if (name.equals("<>") || name.equals("IS_NOT_NULL")) {
      return not(compare(name.equals("<>") ? "=" : "IS_NULL", column, values));
    }
    if (name.equals("<=>")) {
      Predicate isNull = compare("IS_NULL", column, Collections.emptyList());
      boolean withNull =
          values.get(0) instanceof Literal && ((Literal<?>) values.get(0)).value() == null;
      return withNull
          ? isNull
          : junction(true, Arrays.asList(compare("=", column, values), not(isNull)));
    }
    HiddenColumn computed = hidden.get(column.fieldNames()[0]);
    if (computed != null) {
      return computed.hasPredicate() ? onComputed(name, computed.getPredicate(), values) : null;
    }
    DataType type = typeOf(column);
    Comparison.Operator operator =
        name.equals("IS_NULL") ? Comparison.Operator.IS_NULL : OPERATORS.get(name);
    // A nested value is not read only to see whether it is there: that would undo column pruning.
    if (operator == null || !Types.isComparable(type)) {
      return null;
    }
    Comparison.Builder comparison =
        Comparison.newBuilder().setOperator(operator).setColumn(Types.path(column.fieldNames()));
    for (Expression value : values) {
      if (!(value instanceof Literal) || !((Literal<?>) value).dataType().equals(type)) {
        return null;
      }
      comparison.addValues(Types.toValue(((Literal<?>) value).value()));
    }
    return Predicate.newBuilder().setComparison(comparison).build();
  }

  private static Predicate onComputed(String name, Predicate computed, List<Expression> values) {
    if (name.equals("IS_NULL")) {
      return Predicate.newBuilder().setUnknown(computed).build();
    }
    Object value =
        name.equals("=") && values.get(0) instanceof Literal
            ? ((Literal<?>) values.get(0)).value()
            : null;
    return Boolean.TRUE.equals(value)
        ? computed
        : Boolean.FALSE.equals(value) ? not(computed) : null;
  }

  /** Returns null for a path that leaves the structs. */
  DataType typeOf(NamedReference column) {
    DataType type = schema;
    for (String name : column.fieldNames()) {
      // Spark leaves the names in an overwrite's condition as they were typed.
      type =
          Arrays.stream(
                  type instanceof StructType ? ((StructType) type).fields() : new StructField[0])
              .filter(field -> field.name().equalsIgnoreCase(name))
              .max(Comparator.comparing(field -> field.name().equals(name)))
              .map(StructField::dataType)
              .orElse(null);
    }
    return type;
  }
}
