package io.lancet.spark;

import io.lancet.proto.Alteration;
import java.util.Objects;
import org.apache.spark.sql.catalyst.util.ResolveDefaultColumns;
import org.apache.spark.sql.connector.catalog.TableChange;
import org.apache.spark.sql.types.Metadata;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;

/** Spark's ALTER TABLE changes as messages. */
final class Alterations {
  private Alterations() {}

  static Alteration.Builder of(TableChange change, StructType columns) {
    Alteration.Builder alteration = Alteration.newBuilder();
    if (change instanceof TableChange.ColumnChange) {
      alteration.setColumn(Types.path(((TableChange.ColumnChange) change).fieldNames()));
    }
    if (change instanceof TableChange.SetProperty) {
      TableChange.SetProperty set = (TableChange.SetProperty) change;
      return alteration.setProperty(
          Alteration.SetProperty.newBuilder().setKey(set.property()).setValue(set.value()));
    } else if (change instanceof TableChange.RemoveProperty) {
      return alteration.setProperty(
          Alteration.SetProperty.newBuilder()
              .setKey(((TableChange.RemoveProperty) change).property()));
    } else if (change instanceof TableChange.AddColumn
        && ((TableChange.AddColumn) change).position() == null
        && ((TableChange.AddColumn) change).defaultValue() == null) {
      TableChange.AddColumn add = (TableChange.AddColumn) change;
      String name = add.fieldNames()[add.fieldNames().length - 1];
      StructField field = new StructField(name, add.dataType(), add.isNullable(), Metadata.empty());
      return alteration.setAdd(
          Types.toField(add.comment() == null ? field : field.withComment(add.comment())));
    } else if (change instanceof TableChange.DeleteColumn) {
      return alteration.setDropIfExists(((TableChange.DeleteColumn) change).ifExists());
    } else if (change instanceof TableChange.RenameColumn) {
      return alteration.setRename(((TableChange.RenameColumn) change).newName());
    } else if (change instanceof TableChange.UpdateColumnNullability) {
      return alteration.setNullable(((TableChange.UpdateColumnNullability) change).nullable());
    } else if (change instanceof TableChange.UpdateColumnComment) {
      return alteration.setComment(((TableChange.UpdateColumnComment) change).newComment());
    } else if (change instanceof TableChange.UpdateColumnDefaultValue) {
      String text =
          Objects.toString(((TableChange.UpdateColumnDefaultValue) change).newDefaultValue(), "");
      StructField column = columns.apply(alteration.getColumn().getNames(0));
      // Spark 3 leaves this check to the catalog.
      if (!text.isEmpty() && alteration.getColumn().getNamesCount() == 1) {
        ResolveDefaultColumns.analyze(column.name(), column.dataType(), text, "ALTER TABLE");
      }
      return alteration.setDefaultValue(text);
    }
    throw new UnsupportedOperationException(
        "Lancet can add a last column without a default, drop, rename or comment a column, and set"
            + " its default or properties. It cannot change a column's type or position, or keep a"
            + " constraint or a clustering; use CREATE OR REPLACE TABLE ... AS SELECT");
  }
}
