package io.lancet.spark.catalyst
package expressions

import com.google.protobuf.UnsafeByteOperations.unsafeWrap
import io.lancet.proto.{AnalyseRow, Request}
import io.lancet.proto.AnalyseRow.Kind
import io.lancet.spark.{CatalogFunction, Engine, Types}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Expression, Literal}
import org.apache.spark.sql.types.DataType
import org.apache.spark.unsafe.types.UTF8String

/** A call of `lance_highlight`, which has a query, or of `lance_tokenize`. */
final case class Analyse(
    text: Expression,
    query: Option[Expression],
    options: Option[String],
    analysers: Seq[String] = Nil
) extends Expression
    with Analysing {

  override def columns: Seq[Expression] = Seq(text)
  override def children: Seq[Expression] = text +: query.toSeq
  override def bound(analysers: Seq[String]): Analyse = copy(analysers = analysers)
  override def prettyName: String = if (query.isEmpty) "lance_tokenize" else "lance_highlight"
  override def dataType: DataType = CatalogFunction.resultOf(prettyName)

  private def arguments: Seq[Expression] = children ++ options.map(Literal(_))

  override def sql: String = arguments.map(_.sql).mkString(s"$prettyName(", ", ", ")")
  override protected def flatArguments: Iterator[Any] = arguments.iterator

  def of(text: Any, words: Any): Any = {
    requireBound()
    val request = AnalyseRow.newBuilder
      .setKind(if (query.isEmpty) Kind.TOKENIZE else Kind.HIGHLIGHT)
      .setAnalyser(analysers.head)
      .setDocument(document(text))
    options.foreach(request.setOptions)
    Option(words).foreach(words => request.setQuery(unsafeWrap(words.asInstanceOf[UTF8String].getBytes)))
    Types.toCatalyst(Engine.invoke(Request.newBuilder.setAnalyseRow(request)).getValue, dataType)
  }

  override def eval(row: InternalRow): Any = of(text.eval(row), query.map(_.eval(row)).orNull)

  override protected def withNewChildrenInternal(children: IndexedSeq[Expression]): Analyse =
    copy(text = children.head, query = children.lift(1))
}
