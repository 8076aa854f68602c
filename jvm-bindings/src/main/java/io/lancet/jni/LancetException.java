package io.lancet.jni;

import io.lancet.proto.Failure;

/** An error or a panic in the native library. */
public class LancetException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  private final Failure.Kind kind;

  public LancetException(Failure.Kind kind, String message) {
    super(message);
    this.kind = kind;
  }

  public Failure.Kind kind() {
    return kind;
  }

  /** Bad input and unsupported features get the JDK's own exceptions, which callers know. */
  static RuntimeException of(Failure failure) {
    switch (failure.getKind()) {
      case INVALID:
        return new IllegalArgumentException(failure.getMessage());
      case UNSUPPORTED:
        return new UnsupportedOperationException(failure.getMessage());
      default:
        return new LancetException(failure.getKind(), failure.getMessage());
    }
  }
}
