package io.lancet.spark.catalyst
package analysis

import scala.collection.mutable

import com.google.protobuf.UnsafeByteOperations.unsafeWrap
import io.lancet.proto.{CheckWords, FindAnalyser, Request, SearchTraits}
import io.lancet.proto.Search.Kind
import io.lancet.spark.{Engine, Types}
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.Max
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.types.{ArrayType, DataType, NullType, StringType}
import org.apache.spark.unsafe.types.UTF8String

import compat.Internals
import expressions.{Analyse, Analysing, ColumnPath, Constant, Search, Vocabulary}

/** Checks each search, and binds its columns' analysers into it, so that it means the same anywhere. */
object BindAnalysers {
  def apply(plan: LogicalPlan): LogicalPlan =
    if (plan.resolved) new Binder(new Lineage(plan)).bind(plan, Nil) else plan

  /** Bad input found during analysis is an analysis error. */
  def refusing[T](body: => T): T =
    try body
    catch {
      case error @ (_: IllegalArgumentException | _: UnsupportedOperationException) =>
        throw Internals.analysisError(error.getMessage)
    }

  private def isText(dataType: DataType): Boolean = dataType.isInstanceOf[StringType] || dataType == NullType

  private final class Binder(lineage: Lineage) {
    private val analysers = mutable.Map.empty[(Any, Seq[String]), String]

    /** `outer` are the inputs of the queries around a subquery. */
    def bind(plan: LogicalPlan, outer: Seq[LogicalPlan]): LogicalPlan = {
      val node = plan.mapChildren(bind(_, outer))
      val inputs = node.children ++ outer
      val bound = node.transformExpressionsUp {
        case subquery: SubqueryExpression =>
          Some(bind(subquery.plan, inputs)).filterNot(_ eq subquery.plan).fold(subquery)(subquery.withNewPlan)
        // Its query has the condition again, with all the table's columns.
        case search: Search if search.kind == Kind.QUERY && node.isInstanceOf[RowLevelWrite] => search
        case typed: Analysing if typed.analysers.isEmpty =>
          val call = withNamedColumns(typed, node.children.flatMap(_.output))
          Some(meanings(call, inputs)).filter(_.length == 1).fold(call)(_.head)
      }
      def ambiguous(node: LogicalPlan) = node.expressions.flatMap(Sink.collect(_) {
        case call: Analysing if call.analysers.isEmpty && meanings(call, node.children ++ outer).length > 1 =>
          call
      })
      val split = intoBranches.replace(bound, ambiguous(bound))
      ambiguous(split match {
        case Project(_, inner) if !bound.isInstanceOf[Project] => inner; case other => other
      }).foreach { call =>
        throw Internals.analysisError(
          s"${call.prettyName}: the branches of the UNION analyse this column differently; make the call in each branch"
        )
      }
      split
    }

    /** Adds the columns that a query string names. They are of the same table as its first. */
    private def withNamedColumns(call: Analysing, inputs: Seq[Attribute]): Analysing = call match {
      case search: Search if search.kind == Kind.QUERY && search.names.isEmpty =>
        checkTypes(search)
        val first =
          ColumnPath.unapply(search.columns.head).map { case (column, below) => column.name +: below }
        val named = search.copy(names = Seq(first.fold("")(_.mkString("."))))
        val tables = inputs.filter(search.columns.head.references.contains).map(_.qualifier)
        val beside = inputs.filter(column => tables.forall(_ == column.qualifier))
        val traits = refusing(traitsOf(named.bound(Seq("unknown"))))
        Seq.tabulate(traits.getMissingCount)(traits.getMissing).foldLeft(named) { (all, missing) =>
          val path = Seq.tabulate(missing.getColumn.getNamesCount)(missing.getColumn.getNames)
          val column = beside.resolve(path, SQLConf.get.resolver).getOrElse {
            throw Internals.analysisError(s"lance_query: ${missing.getRefusal}")
          }
          all.copy(columns = all.columns :+ column, names = all.names :+ path.mkString("."))
        }
      case _ => call
    }

    private def traitsOf(search: Search): SearchTraits = {
      val message = search.message(Constant.unapply(search.query).orNull)
      Engine.invoke(Request.newBuilder.setCheckSearch(message)).getSearchTraits
    }

    /** The call as bound for each branch of a union, without repeats. */
    private def meanings(call: Analysing, inputs: Seq[LogicalPlan]): Seq[Analysing] = refusing {
      checkTypes(call)
      val origins = call.columns.map(lineage.of(_, inputs))
      val branches = if (origins.exists(_.isEmpty)) 0 else origins.map(_.length).max
      val choices =
        Seq.tabulate(branches)(branch => origins.map(column => column(branch min (column.length - 1))))
      try
        choices.map(columns => checked(call.bound(columns.map(_.fold("")(analyser))), columns.head)).distinct
      catch {
        case error @ (_: IllegalArgumentException | _: UnsupportedOperationException) =>
          origins.flatten.flatten.foreach(checkWords(call, _))
          throw error
      }
    }

    private def analyser(column: Stored): String = analysers.getOrElseUpdate(
      (column.table.reference, column.path),
      Engine.call(Request.newBuilder.setFindAnalyser(placeOf(column))).getText
    )

    private def placeOf(column: Stored): FindAnalyser.Builder =
      FindAnalyser.newBuilder.setTable(column.table.reference).setColumn(Types.path(column.path: _*))

    /** Only with the table can the refusal of a word name the statement that mends it. */
    private def checkWords(call: Analysing, column: Stored): Unit = call match {
      case Search(_, _, Constant(query: UTF8String), _, _, _, _, _) =>
        val words = CheckWords.newBuilder.setColumn(placeOf(column)).setTableName(column.table.name)
        Engine.call(Request.newBuilder.setCheckWords(words.setQuery(unsafeWrap(query.getBytes))))
      case _ =>
    }

    private def checkTypes(call: Analysing): Unit = call.children.zipWithIndex.foreach {
      case (argument, index) =>
        val isColumn = index < call.columns.length
        argument.dataType match {
          case ArrayType(element, _) if isColumn && isText(element) =>
          case other if !isText(other) =>
            val rule =
              if (isColumn) "the column must be STRING or ARRAY<STRING>" else "the query must be STRING"
            throw Internals.analysisError(s"${call.prettyName}: $rule, but ${argument.sql} is ${other.sql}")
          case _ =>
        }
    }

    private def checked(call: Analysing, column: Option[Stored]): Analysing = call match {
      case search: Search =>
        val capped = traitsOf(search).getCapped
        if (capped && (Constant.unapply(search.query).isEmpty || column.isEmpty)) {
          throw Internals.analysisError(
            s"${search.prettyName}: max_expansions needs a column of a Lance table and a constant query"
          )
        }
        search.copy(vocabulary = column.filter(_ => capped).map { stored =>
          Vocabulary(stored.table, stored.table.reference.getUri, stored.path)
        })
      case analyse: Analyse =>
        // A NULL text has the options checked.
        analyse.of(null, null)
        analyse
    }

    /** Gives each branch of a union its own copy of the call. */
    private lazy val intoBranches: Sink = new Sink(lineage.definitions)({
      case (union: Union, Seq(call)) =>
        val branches = union.children.map { branch =>
          bind(Project(branch.output :+ Alias(Sink.onto(call, union, branch), "search")(), branch), Nil)
        }
        Some(Sink.last(union.withNewChildren(branches)))
      // A row that several branches have matches if it matches in any.
      case (Distinct(child), Seq(call: Search)) =>
        intoBranches.into(child, Seq(call)).headOption.map { case (widened, value) =>
          val any = Alias(Max(value).toAggregateExpression(), "search")()
          Sink.last(Aggregate(child.output, child.output :+ any, widened))
        }
    })
  }
}
