package io.lancet.spark.catalyst

import java.lang.reflect.{Constructor, Field}

import org.apache.spark.SPARK_VERSION
import org.apache.spark.sql.{AnalysisException, SparkSession, SparkSessionExtensions}
import org.apache.spark.sql.catalyst.parser.ParseException
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.catalyst.trees.Origin
import org.apache.spark.sql.internal.SQLConf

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

  /** Spark 4's clients need an error class, and this one takes any message. Spark 3 lacks it. */
  def analysisError(message: String): AnalysisException =
    if (SPARK_VERSION.startsWith("3.")) withoutClass(message)
    else new AnalysisException("USER_RAISED_EXCEPTION", Map("errorMessage" -> message))

  private def withoutClass(message: String): AnalysisException = {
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

  private def replace(owner: AnyRef, field: Field, value: AnyRef): Unit = {
    field.setAccessible(true)
    field.set(owner, value)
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
    replace(session, session.getClass.getDeclaredField("sessionState"), clone.invoke(old, session))
    // `spark.conf` and SET would go on changing the old state's settings.
    val settings = session.conf.getClass.getDeclaredFields.find(_.getType == classOf[SQLConf]).get
    replace(session.conf, settings, session.sessionState.conf)
    Functions.registerWith(session)
    val catalogs = session.sessionState.catalogManager
    catalogs.setCurrentCatalog(catalog)
    if (!catalogs.currentNamespace.sameElements(namespace)) catalogs.setCurrentNamespace(namespace)
  }
}
