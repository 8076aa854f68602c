package io.lancet.spark.catalyst

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.parser.ParserInterface

final class Parser(session: SparkSession, next: ParserInterface) extends StatementParser(session, next)
