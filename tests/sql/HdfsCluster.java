import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** Runs a name node on a port of loopback and one data node, in the working folder. */
public final class HdfsCluster {
  private HdfsCluster() {}

  public static void main(String[] arguments) throws Exception {
    MiniDFSCluster.Builder builder =
        new MiniDFSCluster.Builder(new Configuration(), new File("dfs").getAbsoluteFile());
    builder.nameNodePort(Integer.parseInt(arguments[0])).build().waitActive();
    new File("ready").createNewFile();
    Thread.currentThread().join();
  }
}
