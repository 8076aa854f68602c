package io.lancet.jni;

import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.Parser;

/** Decodes messages that Lancet itself encoded. */
public final class Messages {
  private Messages() {}

  public static <T> T decode(Parser<T> parser, byte[] bytes) {
    try {
      return parser.parseFrom(bytes);
    } catch (InvalidProtocolBufferException e) {
      throw new IllegalStateException(
          "The driver and the executors must have the same Lancet jar", e);
    }
  }
}
