package io.lancet.spark.catalyst
package parser

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.parser.ParserInterface

final class Parser(session: SparkSession, next: ParserInterface) extends StatementParser(session, next)

object Parser {
  val AlsoForwarded: Seq[String] = Nil

  def apply(session: SparkSession, next: ParserInterface): ParserInterface = new Parser(session, next)
}
