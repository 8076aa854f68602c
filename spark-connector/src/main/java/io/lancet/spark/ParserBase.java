package io.lancet.spark;

import org.apache.spark.sql.catalyst.parser.ParserInterface;

/**
 * A Scala class that implemented this trait itself would call an initialiser that Spark 4.0 lacks.
 */
public abstract class ParserBase implements ParserInterface {}
