package io.lancet.spark.catalyst
package expressions

import java.util.Collections

import com.google.protobuf.UnsafeByteOperations.unsafeWrap
import io.lancet.jni.Messages
import io.lancet.proto
import io.lancet.proto.Search.Kind
import io.lancet.spark.{Engine, LancetTable, Types}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Expression, Literal}
import org.apache.spark.sql.types.{BooleanType, DataType}
import org.apache.spark.unsafe.types.UTF8String

/** The column whose words a search with `max_expansions` chooses from. */
final case class Vocabulary(
    @transient private val source: LancetTable,
    uri: String,
    path: Seq[String],
    private val reference: Seq[Byte] = Nil
) {

  /** With the version of the statement that is being planned. */
  def pinned: Vocabulary = copy(reference = source.resolve(Collections.emptyMap()).toByteArray.toSeq)

  def table: proto.TableRef =
    if (reference.isEmpty) pinned.table else Messages.decode(proto.TableRef.parser, reference.toArray)

  /** The reference holds credentials. */
  override def toString: String = path.mkString(".")
}

/** A call of a search function. It tests rows one by one wherever it cannot reach a scan. */
final case class Search(
    kind: Kind,
    columns: Seq[Expression],
    query: Expression,
    options: String = "",
    slop: Long = 0,
    analysers: Seq[String] = Nil,
    vocabulary: Option[Vocabulary] = None,
    names: Seq[String] = Nil
) extends Expression
    with Analysing {

  override def children: Seq[Expression] = columns :+ query
  override def dataType: DataType = BooleanType
  override def bound(analysers: Seq[String]): Search = copy(analysers = analysers)

  override def prettyName: String = kind match {
    case Kind.PHRASE => "lance_phrase"
    case Kind.MULTI_MATCH => "lance_multi_match"
    case Kind.QUERY => "lance_query"
    case _ => "lance_match"
  }

  private def arguments: Seq[Expression] = {
    val extra = Seq(options).filter(_.nonEmpty).map(Literal(_)) ++ Seq(slop)
      .filter(_ != 0)
      .map(number => Literal(number.toInt))
    if (kind == Kind.MULTI_MATCH) query +: (extra ++ columns) else Seq(columns.head, query) ++ extra
  }

  override def sql: String = arguments.map(_.sql).mkString(s"$prettyName(", ", ", ")")
  override protected def flatArguments: Iterator[Any] = arguments.iterator

  /** `paths` are those of the columns in their table, where the search has one. */
  def message(text: Any, paths: Seq[Seq[String]] = columns.map(_ => Nil)): proto.Search = {
    val search = proto.Search.newBuilder.setKind(kind).setOptions(options).setSlop(slop)
    Option(text).foreach(text => search.setQuery(unsafeWrap(text.asInstanceOf[UTF8String].getBytes)))
    analysers.zip(paths).zip(names.padTo(paths.length, "")).foreach { case ((analyser, path), name) =>
      search.addColumns(
        proto.SearchColumn.newBuilder.setAnalyser(analyser).setPath(Types.path(path: _*)).setName(name)
      )
    }
    search.build
  }

  private def rowMessage(text: Any): proto.Search =
    vocabulary.fold(message(text))(words => message(text, Seq(words.path)))

  @transient private lazy val constantMessage = Constant.unapply(query).map(rowMessage)
  @transient private lazy val constantBytes = constantMessage.map(_.toByteString)

  @transient private lazy val expansions = vocabulary.map { words =>
    val expand = proto.ExpandSearch.newBuilder.setTable(words.table).setSearch(constantMessage.get)
    Engine.call(proto.Request.newBuilder.setExpandSearch(expand)).getPrepared.getStatistics.toByteString
  }

  override def eval(row: InternalRow): Any = {
    requireBound()
    val request =
      proto.MatchRow.newBuilder.setSearch(constantBytes.getOrElse(rowMessage(query.eval(row)).toByteString))
    columns.foreach(column => request.addDocuments(document(column.eval(row))))
    expansions.foreach(request.setExpansions)
    Types.toCatalyst(Engine.invoke(proto.Request.newBuilder.setMatchRow(request)).getValue, dataType)
  }

  override protected def withNewChildrenInternal(children: IndexedSeq[Expression]): Search =
    copy(columns = children.init, query = children.last)
}
