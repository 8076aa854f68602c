package io.lancet.spark.catalyst

import io.lancet.spark.{Bridge, CatalogFunction}
import org.apache.spark.sql.{SparkSession, SparkSessionExtensions}
import org.apache.spark.sql.catalyst.FunctionIdentifier
import org.apache.spark.sql.catalyst.expressions.{Expression, ExpressionInfo}
import org.slf4j.LoggerFactory

import analysis.TableFunctions
import compat.{Guard, Guarded, Internals}

/** For sessions that started without the extension. */
object Attachment {
  def isAttached(session: SparkSession): Boolean =
    session.sessionState.analyzer.postHocResolutionRules.exists(_.isInstanceOf[Guarded])

  def attach(session: SparkSession, inject: SparkSessionExtensions => Unit): Unit =
    try Internals.rebuildSession(session, inject)
    catch {
      case error @ (_: LinkageError | _: ReflectiveOperationException | _: NoSuchElementException) =>
        throw new UnsupportedOperationException(Bridge.turnedOff("late attachment", error), error)
    }

  /** Spark would say only that it cannot resolve a function. These stand-ins say what to do. */
  def explainIfDetached(session: SparkSession): Unit = Guard("advice on a missing extension")(()) {
    def known = session.sessionState.functionRegistry.listFunction().map(_.funcName)
    val missing =
      if (isAttached(session)) Nil else CatalogFunction.NAMES.toArray.map(_.toString).toList.diff(known)
    if (missing.nonEmpty) {
      val advice =
        "Lancet's search functions are off, and so are _score and its statements. " + Bridge.TURN_ON
      LoggerFactory.getLogger(getClass).warn(advice)
      def standIn(name: String) = (
        FunctionIdentifier(name),
        new ExpressionInfo(getClass.getName, name),
        (_: Seq[Expression]) => throw Internals.analysisError(advice)
      )
      val knownTables = session.sessionState.tableFunctionRegistry.listFunction().map(_.funcName)
      val tables = TableFunctions.descriptions.map(_._1.funcName).diff(knownTables)
      Internals.registerFunctions(
        session,
        { extensions =>
          missing.map(standIn).foreach(extensions.injectFunction)
          tables.map(standIn).foreach(extensions.injectTableFunction)
        }
      )
    }
  }
}
