package io.lancet.jni;

import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.StandardCopyOption;
import java.util.Locale;

/** Loads the native library once for this class loader. A failure is reported on every attempt. */
public final class NativeLoader {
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
        System.load(Paths.get(path).toAbsolutePath().toString());
      } else {
        loadFromJar(Paths.get(directory));
      }
      loaded = true;
    } catch (IOException | UnsatisfiedLinkError e) {
      boolean folderAtFault =
          e instanceof IOException || String.valueOf(e.getMessage()).contains("failed to map");
      String advice =
          folderAtFault
              ? ". If "
                  + directory
                  + " is mounted noexec or is full, set spark.lancet.native.directory to another"
                  + " folder."
              : "";
      throw new IllegalStateException(
          "Lancet cannot load its native library on " + platform() + ": " + e + advice, e);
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

  /** A file can be loaded by only one class loader, so each makes its own copy. */
  private static void loadFromJar(Path directory) throws IOException {
    String name = System.mapLibraryName("lancet");
    try (InputStream library = NativeLoader.class.getResourceAsStream(platform() + "/" + name)) {
      if (library == null) {
        throw new UnsatisfiedLinkError(
            "this jar has no library for the platform; build one there with `make jar`");
      }
      Path folder = Files.createTempDirectory(Files.createDirectories(directory), "lancet");
      Path copy = folder.resolve(name);
      try {
        Files.copy(library, copy, StandardCopyOption.REPLACE_EXISTING);
        System.load(copy.toAbsolutePath().toString());
      } finally {
        // A loaded library outlives its file.
        Files.deleteIfExists(copy);
        Files.delete(folder);
      }
    }
  }
}
