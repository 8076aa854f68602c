package io.lancet.jni;

import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;

/** Loads the native library once for this class loader. A failure is reported on every attempt. */
public final class NativeLoader {
  private static final String NAME = System.mapLibraryName("lancet");

  private static boolean loaded;

  private NativeLoader() {}

  /**
   * Loads the library at {@code path} or, if that is null, the jar's own, by way of a copy in
   * {@code directory}.
   */
  public static synchronized void load(String path, String directory) {
    if (loaded) {
      return;
    }
    try {
      checkProcessor();
      if (path != null) {
        loadFile(Paths.get(path).toAbsolutePath(), directory);
      } else {
        loadFromJar(directory);
      }
      // No call has this handle. It shows that the file was Lancet's library.
      Native.close(-1);
      loaded = true;
    } catch (IOException | UnsatisfiedLinkError e) {
      throw new IllegalStateException(
          "Lancet cannot load its native library on " + platform() + ": " + e, e);
    }
  }

  private static String platform() {
    String os = System.getProperty("os.name").toLowerCase(Locale.ROOT);
    String arch =
        System.getProperty("os.arch").replace("amd64", "x86_64").replace("arm64", "aarch64");
    return (os.startsWith("mac") ? "darwin" : os) + "-" + arch;
  }

  /** Without AVX2 the library would end the JVM with an illegal instruction. */
  private static void checkProcessor() throws IOException {
    Path info = Paths.get("/proc/cpuinfo");
    if (platform().equals("linux-x86_64")
        && Files.isReadable(info)
        && !new String(Files.readAllBytes(info), StandardCharsets.ISO_8859_1).contains(" avx2")) {
      throw new UnsatisfiedLinkError("the processor lacks AVX2");
    }
  }

  /**
   * The library's allocator, mimalloc, takes the thread that loads it for the main one. If that
   * thread ends, a later one that gets its id crashes. So the loading thread never ends.
   */
  private static void open(Path file) {
    CompletableFuture<Throwable> failure = new CompletableFuture<>();
    Runnable loadAndStay =
        () -> {
          try {
            System.load(file.toString());
          } catch (RuntimeException | Error e) {
            failure.complete(e);
            return;
          }
          failure.complete(null);
          while (true) {
            LockSupport.park();
            Thread.interrupted();
          }
        };
    Thread thread = new Thread(loadAndStay, "lancet-loader");
    thread.setDaemon(true);
    thread.start();
    Throwable error = failure.join();
    if (error instanceof Error) {
      throw (Error) error;
    }
    if (error != null) {
      throw (RuntimeException) error;
    }
  }

  private static void loadFile(Path file, String directory) throws IOException {
    try {
      open(file);
    } catch (UnsatisfiedLinkError e) {
      if (!String.valueOf(e.getMessage()).contains("another classloader")) {
        throw e;
      }
      try (InputStream library = Files.newInputStream(file)) {
        loadCopy(library, directory);
      }
    }
  }

  private static void loadFromJar(String directory) throws IOException {
    try (InputStream library = NativeLoader.class.getResourceAsStream(platform() + "/" + NAME)) {
      if (library == null) {
        throw new UnsatisfiedLinkError(
            "this jar has no library for the platform; build one there with `make jar`");
      }
      loadCopy(library, directory);
    }
  }

  /** A file can be loaded by only one class loader, so each makes its own copy. */
  private static void loadCopy(InputStream library, String directory) throws IOException {
    try {
      Path parent = Paths.get(directory).toAbsolutePath();
      // In older JDKs, createDirectories refuses a link to a folder.
      Path folder =
          Files.createTempDirectory(
              Files.isDirectory(parent) ? parent : Files.createDirectories(parent), "lancet");
      Path copy = folder.resolve(NAME);
      try {
        Files.copy(library, copy);
        open(copy);
      } finally {
        // A loaded library outlives its file.
        Files.deleteIfExists(copy);
        Files.delete(folder);
      }
    } catch (IOException | UnsatisfiedLinkError e) {
      if (e instanceof IOException || String.valueOf(e.getMessage()).contains("failed to map")) {
        throw new IOException(
            e
                + ". If "
                + directory
                + " is full, read-only or mounted noexec, set spark.lancet.native.directory to"
                + " another folder",
            e);
      }
      throw e;
    }
  }
}
