package io.lancet.spark.catalyst
package optimizer

import io.lancet.proto.{Comparison, HiddenColumn, Predicate}
import io.lancet.spark.Types
import org.apache.spark.sql.catalyst.expressions.{Predicate => _, _}
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.types.StringType

import analysis.{LancetRelation, Sink}
import expressions.{ColumnPath, Constant, Search}

/**
 * Replaces a search by a hidden boolean column of its relation. Spark then pushes that column
 * inside any tree of AND, OR and NOT. LIKE and `array_contains`, which Spark does not offer to a
 * source, take the same way.
 */
object PushSearches {
  def apply(plan: LogicalPlan): LogicalPlan =
    if (!plan.exists(LancetRelation.unapply(_).nonEmpty)) plan
    else
      plan.transformUp {
        case filter: Filter =>
          val onTable = LancetRelation.unapply(filter.child).nonEmpty
          intoTables.replace(
            filter,
            Sink.collect(filter.condition) {
              case search: Search => search
              case test @ (_: Like | _: ArrayContains) if onTable => test
            }
          )
        case node @ (_: Project | _: Join) => intoTables.replace(node, node.expressions.flatMap(searchesIn))
        case aggregate: Aggregate =>
          // Outside an aggregate function, a search may be of a grouping column, which the hidden one is not.
          def split(expression: Expression): (Seq[Search], Seq[Search]) = expression match {
            case function: AggregateExpression => (searchesIn(function), Nil)
            case search: Search => (Nil, Seq(search))
            case _ =>
              expression.children.map(split).foldLeft((Seq.empty[Search], Seq.empty[Search])) {
                case ((a, b), (c, d)) => (a ++ c, b ++ d)
              }
          }
          val (inside, outside) = aggregate.expressions.map(split).unzip
          intoTables.replace(aggregate, inside.flatten.filterNot(outside.flatten.contains))
      }

  private def searchesIn(expression: Expression): Seq[Search] = Sink.collect(expression) {
    case search: Search => search
  }

  private val intoTables = new Sink(Map.empty)({ case (LancetRelation(relation, table), Seq(expression)) =>
    def path(column: Expression) = ColumnPath.in(relation.output, column)
    def comparison(operator: Comparison.Operator, column: Expression, value: Any) =
      path(column).map { names =>
        Predicate.newBuilder.setComparison(
          Comparison.newBuilder
            .setOperator(operator)
            .setColumn(Types.path(names: _*))
            .addValues(Types.toValue(value))
        )
      }
    val predicate = expression match {
      case search: Search if search.analysers.nonEmpty =>
        val paths = search.columns.flatMap(path)
        // Spark copies a filter across an equality, but a cap on expansions is of one column.
        val ownWords =
          search.vocabulary.forall(words => words.uri == table.reference.getUri && paths == Seq(words.path))
        Constant
          .unapply(search.query)
          .filter(_ => ownWords && paths.length == search.columns.length)
          .map(text => Predicate.newBuilder.setSearch(search.message(text, paths)))
      case Like(column, Literal(pattern, StringType), '\\')
          if column.dataType == StringType && isPlain(pattern) =>
        comparison(Comparison.Operator.LIKE, column, pattern)
      case ArrayContains(column, Literal(value, dataType)) if Types.isComparable(dataType) =>
        comparison(Comparison.Operator.ARRAY_CONTAINS, column, value)
      case _ => None
    }
    predicate.map(test => Sink.hide(relation, HiddenColumn.newBuilder.setPredicate(test)))
  })

  /** Escapes are left to Spark, which refuses some that Arrow takes. U+FFFD stands for invalid UTF-8. */
  private def isPlain(pattern: Any): Boolean =
    pattern != null && !pattern.toString.exists(letter => letter == '\\' || letter == 0xfffd)
}
