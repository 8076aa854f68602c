package io.lancet.spark.catalyst

import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.parser.{ParameterContext, ParserInterface}
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.types.StructType

final class Parser(session: SparkSession, next: ParserInterface) extends StatementParser(session, next) {
  override def parseRoutineParam(text: String): StructType = next.parseRoutineParam(text)

  /** Only Spark 4.1 calls this. Its default would drop the parameters. */
  override def parsePlanWithParameters(text: String, parameters: ParameterContext): LogicalPlan =
    ours(text).getOrElse(next.parsePlanWithParameters(text, parameters))
}
