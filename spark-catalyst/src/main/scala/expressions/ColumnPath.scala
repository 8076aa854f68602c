package io.lancet.spark.catalyst
package expressions

import org.apache.spark.sql.catalyst.expressions._

/** Matches a column or a field within structs: its attribute, and the names below that. */
object ColumnPath {

  /** With the name that the column has in `table`. */
  def in(table: Seq[Attribute], expression: Expression): Option[Seq[String]] =
    unapply(expression).flatMap { case (column, below) =>
      table.find(_.exprId == column.exprId).map(_.name +: below)
    }

  def unapply(expression: Expression): Option[(Attribute, Seq[String])] = expression match {
    case attribute: Attribute => Some((attribute, Nil))
    case outer: OuterReference => unapply(outer.e)
    case alias: Alias => unapply(alias.child)
    case field: GetStructField =>
      unapply(field.child).map { case (attribute, names) =>
        (attribute, names :+ field.childSchema(field.ordinal).name)
      }
    // Views cast each column to the type that it has.
    case cast: Cast if cast.child.dataType.catalogString == cast.dataType.catalogString => unapply(cast.child)
    case _ => None
  }
}
