package io.lancet.jni;

/** The native entry points. Requests and replies are encoded messages of {@code calls.proto}. */
final class Native {
  private Native() {}

  static native byte[] invoke(byte[] request);

  static native long start(byte[] request);

  /** Returns null at the time-out. */
  static native byte[] poll(long handle, int timeoutMillis);

  /** Returns false if there was no room in time, or the call has ended. */
  static native boolean feed(long handle, byte[] bytes, int length, int timeoutMillis);

  static native void close(long handle);
}
