package io.lancet.spark.catalyst

import java.lang.reflect.Constructor

import org.apache.spark.sql.{AnalysisException, SparkSession, SparkSessionExtensions}
import org.apache.spark.sql.catalyst.parser.ParseException
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.catalyst.trees.Origin

/** All the reflection, for what is private or has a different signature in each version of Spark. */
object Internals {

  /** A copy of a node with some of its constructor's arguments replaced. */
  def copy[T <: LogicalPlan](node: T)(replace: PartialFunction[Any, AnyRef]): T =
    node
      .makeCopy(
        node.productIterator.map(arg => replace.applyOrElse(arg, (_: Any).asInstanceOf[AnyRef])).toArray
      )
      .asInstanceOf[T]

  private def construct[T](constructor: Constructor[_])(argument: Class[_] => AnyRef): T =
    constructor.newInstance(constructor.getParameterTypes.map(argument): _*).asInstanceOf[T]

  def analysisError(message: String): AnalysisException = {
    val constructor = classOf[AnalysisException].getConstructors.filter(
      _.getParameterTypes.take(2).toSeq == Seq(classOf[String], classOf[Option[_]])
    )
    construct[AnalysisException](constructor.maxBy(_.getParameterCount)) {
      case kind if kind == classOf[String] => message
      case kind if kind == classOf[Option[_]] => None
      case kind if kind.isArray => java.lang.reflect.Array.newInstance(kind.getComponentType, 0)
      case _ => Map.empty
    }
  }

  def syntaxError(text: String, line: Int, column: Int, near: String, hint: String): ParseException = {
    val position = Iterator(Some(line), Some(column))
    val place = construct[Origin](classOf[Origin].getConstructors.maxBy(_.getParameterCount))(_ =>
      if (position.hasNext) position.next() else None
    )
    val constructor = classOf[ParseException].getConstructors.filter { candidate =>
      val kinds = candidate.getParameterTypes.toSeq.filter(_ != classOf[Origin])
      kinds.take(3) == Seq(classOf[Option[_]], classOf[String], classOf[Map[_, _]])
    }
    construct[ParseException](constructor.minBy(_.getParameterCount)) {
      case kind if kind == classOf[Option[_]] => Some(text)
      case kind if kind == classOf[Origin] => place
      case kind if kind == classOf[String] => "PARSE_SYNTAX_ERROR"
      case kind if kind.isArray => java.lang.reflect.Array.newInstance(kind.getComponentType, 0)
      case _ => Map("error" -> near, "hint" -> hint)
    }
  }

  /**
   * Spark reads its extensions once, when it builds a session's state. This builds the state again,
   * as `cloneSession` would: settings, temporary views and functions carry over.
   */
  def rebuildSession(session: SparkSession, inject: SparkSessionExtensions => Unit): Unit = {
    inject(session.getClass.getMethod("extensions").invoke(session).asInstanceOf[SparkSessionExtensions])
    val old = session.sessionState
    val (catalog, namespace) = (old.catalogManager.currentCatalog.name, old.catalogManager.currentNamespace)
    val clone =
      old.getClass.getMethods.find(method => method.getName == "clone" && method.getParameterCount == 1).get
    val field = session.getClass.getDeclaredField("sessionState")
    field.setAccessible(true)
    field.set(session, clone.invoke(old, session))
    Functions.registerWith(session)
    val catalogs = session.sessionState.catalogManager
    catalogs.setCurrentCatalog(catalog)
    if (!catalogs.currentNamespace.sameElements(namespace)) catalogs.setCurrentNamespace(namespace)
  }
}
