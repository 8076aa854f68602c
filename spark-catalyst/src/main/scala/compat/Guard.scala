package io.lancet.spark.catalyst
package compat

import scala.collection.concurrent.TrieMap

import io.lancet.spark.Bridge
import org.slf4j.LoggerFactory

/** Vendors change Catalyst's signatures. That turns one feature off, and leaves the session alive. */
final class Guard(feature: String) {
  @volatile private var cause: Option[LinkageError] = None

  def apply[T](otherwise: => T)(body: => T): T =
    if (cause.nonEmpty) otherwise
    else
      try body
      catch {
        case error: LinkageError =>
          cause = Some(error)
          LoggerFactory.getLogger(getClass).error(Bridge.turnedOff(feature, error))
          otherwise
      }

  /** For work that has no other way. */
  def orRefuse[T](body: => T): T = apply[T](refuse())(body)

  def refuse(): Nothing =
    throw new UnsupportedOperationException(Bridge.turnedOff(feature, cause.orNull), cause.orNull)
}

object Guard {
  private val guards = TrieMap.empty[String, Guard]

  /** Spark makes its rules anew for each session, and some for each query. The guard outlives them. */
  def apply(feature: String): Guard = guards.getOrElseUpdate(feature, new Guard(feature))
}
