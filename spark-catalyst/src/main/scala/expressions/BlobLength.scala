package io.lancet.spark.catalyst
package expressions

import java.nio.{ByteBuffer, ByteOrder}

import org.apache.spark.sql.catalyst.expressions.{Expression, UnaryExpression}
import org.apache.spark.sql.catalyst.expressions.codegen.CodegenFallback
import org.apache.spark.sql.types.{DataType, IntegerType}

/** The length that a blob's reference holds. */
final case class BlobLength(child: Expression) extends UnaryExpression with CodegenFallback {
  override def dataType: DataType = IntegerType

  override protected def nullSafeEval(reference: Any): Any =
    Math.toIntExact(
      ByteBuffer.wrap(reference.asInstanceOf[Array[Byte]]).order(ByteOrder.LITTLE_ENDIAN).getLong(8)
    )

  override protected def withNewChildInternal(child: Expression): BlobLength = copy(child)
}
