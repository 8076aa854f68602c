package io.lancet.spark.catalyst
package expressions

import org.apache.spark.sql.catalyst.expressions._

/** Matches a column or a field within structs: its attribute, and the names below that. */
object ColumnPath {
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
