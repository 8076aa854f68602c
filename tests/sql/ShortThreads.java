import io.lancet.jni.Call;
import io.lancet.jni.NativeLoader;
import io.lancet.proto.Request;

/** Calls the library from threads that end at once, as those of Spark Connect do. */
public final class ShortThreads {
  private ShortThreads() {}

  public static void main(String[] arguments) throws InterruptedException {
    Request request = Request.newBuilder().setParseStatement("OPTIMIZE t").build();
    for (int round = 0; round < 20; round++) {
      Thread thread =
          new Thread(
              () -> {
                NativeLoader.load(arguments[0], ".");
                System.out.println(Call.invoke(request).getStatement().getTable(0));
              });
      thread.start();
      thread.join();
      // The next thread gets this one's id only after the system has cleared it away.
      Thread.sleep(20);
    }
  }
}
