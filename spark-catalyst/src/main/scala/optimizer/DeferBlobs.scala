package io.lancet.spark.catalyst
package optimizer

import io.lancet.proto.{HiddenColumn, ReadBlobs}
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.{AggregateExpression, Count}
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.internal.SQLConf

import analysis.{LancetRelation, Sink}
import compat.Internals
import expressions.BlobLength

/** Turns a column of references into the blobs that they stand for. The request holds credentials. */
final case class FetchBlobs(column: Attribute, request: () => ReadBlobs, child: LogicalPlan)
    extends UnaryNode {
  override def output: Seq[Attribute] =
    child.output.map(own => if (own.exprId == column.exprId) column.withNullability(own.nullable) else own)
  override protected def stringArgs: Iterator[Any] = Iterator(column)
  override protected def withNewChildInternal(child: LogicalPlan): FetchBlobs = copy(child = child)
}

/**
 * Has a scan give references in place of a blob column, and fetches the blobs just before their bytes are
 * used. A column stays as it is if nothing would drop, shuffle or only measure its rows by then.
 */
object DeferBlobs {
  def apply(plan: LogicalPlan): LogicalPlan = {
    val blobs = plan.collect {
      case LancetRelation(relation, table) if !table.reference.hasNoAccess =>
        relation.output.filter(_.metadata.contains("lance-encoding:blob"))
    }
    def isRemote =
      SQLConf.get.getConfString("spark.lancet.search.backend", "").trim.equalsIgnoreCase("namespace")
    blobs.flatten.filterNot(_ => isRemote).foldLeft(plan)((plan, blob) => new Deferral(blob).within(plan))
  }

  /** A plan, and those of its columns that hold references. */
  private type Carried = (LogicalPlan, Seq[Attribute])

  /** Whether a scan is likely to take over this filter. */
  private def isPushed(condition: Expression): Boolean = !condition.exists {
    case _: Attribute | _: Literal | _: GetStructField | _: BinaryComparison | _: In | _: InSet => false
    case _: And | _: Or | _: Not | _: IsNull | _: IsNotNull | _: StringPredicate => false
    case _ => true
  }

  /** Whether a node drops or moves rows that its scan will have read. `limited` says that a limit is above it. */
  private def dropsOrMoves(node: LogicalPlan, limited: Boolean): Boolean = node match {
    case Filter(condition, _) => !isPushed(condition)
    // A scan reads only the first rows of a simple order.
    case sort: Sort => !limited || !sort.order.forall(_.child.isInstanceOf[Attribute])
    case _: Project | _: LocalLimit | _: GlobalLimit | _: Offset | _: FetchBlobs => false
    case _ => true
  }

  private final class Deferral(blob: Attribute) {
    private var request: () => ReadBlobs = _
    private var (pays, isUsedAtOnce) = (false, false)

    def within(plan: LogicalPlan): LogicalPlan = {
      val deferred = fetched(carry(plan, limited = false), _ => true)._1
      if (!pays || isUsedAtOnce) return plan
      // Only while the statement is optimised is its version known.
      request()
      deferred
    }

    private def fetched(carried: Carried, isUsed: Attribute => Boolean): Carried = {
      val (used, rest) = carried._2.partition(isUsed)
      isUsedAtOnce ||= used.nonEmpty && !pays
      (used.foldLeft(carried._1)((plan, column) => FetchBlobs(column, request, plan)), rest)
    }

    private def carry(plan: LogicalPlan, limited: Boolean): Carried = plan match {
      case LancetRelation(relation, table) if relation.output.contains(blob) =>
        lazy val message =
          ReadBlobs.newBuilder.setTable(table.resolve(relation.options)).setColumn(blob.name).build
        request = () => message
        val (widened, hidden) = Sink.hide(relation, HiddenColumn.newBuilder.setBlob(blob.name))
        val reference = hidden.withExprId(blob.exprId)
        (
          Internals.copy(widened) { case _: Seq[_] =>
            relation.output.map(own => if (own == blob) reference else own)
          },
          Seq(blob)
        )
      case _ =>
        val children =
          plan.children.map(carry(_, plan.isInstanceOf[LocalLimit] || limited && plan.isInstanceOf[Project]))
        if (children.forall(_._2.isEmpty)) (plan.withNewChildren(children.map(_._1)), Nil)
        else pass(plan, children, limited)
    }

    private def pass(plan: LogicalPlan, children: Seq[Carried], limited: Boolean): Carried = {
      val held = AttributeSet(children.flatMap(_._2))
      def isHeld(own: Expression) = own.isInstanceOf[Attribute] && own.references.subsetOf(held)
      def isMeasure(own: Expression) = own match {
        case _: Length | _: OctetLength | _: IsNull | _: IsNotNull | _: Count => own.children.forall(isHeld)
        case _ => false
      }
      def uses(own: Expression): Seq[Attribute] = own match {
        case distinct: AggregateExpression if distinct.isDistinct => distinct.references.toSeq
        case _ if isMeasure(own) => Nil
        case _ => if (own.children.isEmpty) own.references.toSeq else own.children.flatMap(uses)
      }
      val used = AttributeSet(plan match {
        case Project(list, _) =>
          list
            .filterNot(own => isHeld(own) || own.children.forall(isHeld) && own.isInstanceOf[Alias])
            .flatMap(uses)
        case _: Filter | _: Join | _: Sort | _: RepartitionOperation | _: RebalancePartitions |
            _: LocalLimit | _: GlobalLimit | _: Offset | _: Sample | _: Window | _: Generate | _: Aggregate |
            _: FetchBlobs =>
          plan.expressions.flatMap(uses)
        case _ => held.toSeq
      })
      val inputs = children.map(fetched(_, used.contains))
      val left = inputs.flatMap(_._2)
      val node = plan.withNewChildren(inputs.map(_._1)).transformExpressions {
        case own @ (_: Length | _: OctetLength) if isMeasure(own) && !used.contains(own.references.head) =>
          BlobLength(own.children.head)
      }
      val aliases = Some(node).collect { case Project(list, _) =>
        list.collect {
          case own @ Alias(column: Attribute, _) if left.exists(_.exprId == column.exprId) => own.toAttribute
        }
      }
      val carried = (left ++ aliases.getOrElse(Nil)).filter(node.outputSet.contains)
      val measures = left.nonEmpty && plan.expressions.exists(_.exists(isMeasure))
      pays ||= measures || carried.nonEmpty && dropsOrMoves(plan, limited)
      (node, carried)
    }
  }
}
