import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.Options;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.metrics2.lib.MutableCounterLong;
import org.apache.hadoop.minikdc.MiniKdc;
import org.apache.hadoop.security.UserGroupInformation;

/** Hadoop's MiniDFSCluster on loopback. The script `start` describes the arguments. */
public final class Cluster {
  private static final String NAMESERVICE = "minicluster";
  private static final String REALM = "EXAMPLE.COM";

  private final File dir;
  /** What clients need to know; the servers get it too. */
  private final Configuration clientConf = new Configuration(false);
  private final Configuration serverConf = new Configuration();
  private MiniDFSCluster cluster;
  private DistributedFileSystem files;
  private MiniDFSCluster.DataNodeProperties stoppedDataNode;
  private final Map<String, FSDataOutputStream> openFiles = new HashMap<>();

  private Cluster(File dir) {
    this.dir = dir;
  }

  public static void main(String[] args) {
    PrintStream out = System.out;
    System.setOut(System.err);
    try {
      run(args, out);
    } catch (Throwable error) {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
    Runtime.getRuntime().halt(0);
  }

  private static void run(String[] args, PrintStream out) throws Exception {
    int dataNodes = 1;
    boolean ha = false, kerberos = false, control = false;
    for (int i = 1; i < args.length; i++) {
      switch (args[i]) {
        case "--datanodes" -> dataNodes = Integer.parseInt(args[++i]);
        case "--ha" -> ha = true;
        case "--kerberos" -> kerberos = true;
        case "--control" -> control = true;
        default -> throw new IllegalArgumentException("unknown option " + args[i]);
      }
    }
    Cluster self = new Cluster(new File(args[0]));
    if (kerberos) {
      self.startKdc();
    }
    out.println(self.startHdfs(dataNodes, ha));
    if (!control) {
      Thread.currentThread().join();
    }
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = in.readLine()) != null; ) {
      try {
        out.println("ok " + self.obey(line.split("\t")));
      } catch (Exception error) {
        out.println("error " + error.toString().replace('\n', ' '));
      }
    }
  }

  private void startKdc() throws Exception {
    Properties kdcConf = MiniKdc.createConf();
    kdcConf.setProperty(MiniKdc.KDC_BIND_ADDRESS, "127.0.0.1");
    File kdcDir = new File(dir, "kdc");
    kdcDir.mkdirs();
    MiniKdc kdc = new MiniKdc(kdcConf, kdcDir);
    kdc.start();
    File serverKeytab = new File(kdcDir, "hdfs.keytab");
    kdc.createPrincipal(serverKeytab, "hdfs/localhost", "HTTP/localhost");
    kdc.createPrincipal(new File(dir, "conf/reader.keytab"), "reader");
    Files.writeString(new File(dir, "conf/krb5.conf").toPath(), """
        [libdefaults]
          default_realm = %1$s
          udp_preference_limit = 1
          dns_lookup_kdc = false
          dns_canonicalize_hostname = false
          qualify_shortname = ""
        [realms]
          %1$s = {
            kdc = 127.0.0.1:%2$d
          }
        [domain_realm]
          localhost = %1$s
        """.formatted(REALM, kdc.getPort()));

    clientConf.set("hadoop.security.authentication", "kerberos");
    clientConf.set("hadoop.rpc.protection", "privacy");
    clientConf.set("dfs.data.transfer.protection", "privacy");
    for (String server : new String[] {"namenode", "datanode"}) {
      clientConf.set("dfs." + server + ".kerberos.principal", "hdfs/localhost@" + REALM);
      serverConf.set("dfs." + server + ".keytab.file", serverKeytab.getPath());
    }
    serverConf.set("dfs.web.authentication.kerberos.principal", "HTTP/localhost@" + REALM);
    serverConf.setBoolean("dfs.block.access.token.enable", true);
    serverConf.set("dfs.encrypt.data.transfer.cipher.suites", "AES/CTR/NoPadding");
    // A secure DataNode otherwise insists on HTTPS or on ports below 1024.
    serverConf.setBoolean("ignore.secure.ports.for.testing", true);
  }

  /** Returns the URL. */
  private String startHdfs(int dataNodes, boolean ha) throws Exception {
    // Small blocks make small files span several.
    clientConf.set("dfs.blocksize", "4m");
    clientConf.setInt("dfs.replication", Math.min(dataNodes, 3));
    copy(clientConf, serverConf);
    serverConf.setInt("dfs.heartbeat.interval", 1);
    serverConf.setInt("dfs.namenode.safemode.extension", 0);
    serverConf.setBoolean("dfs.ha.standby.checkpoints", false);
    // A block that a test damages stays damaged.
    serverConf.setInt("dfs.datanode.scan.period.hours", -1);
    // Small pages make small folders take several calls to list.
    serverConf.setInt("dfs.ls.limit", 16);
    UserGroupInformation.setConfiguration(serverConf);

    MiniDFSCluster.Builder builder = new MiniDFSCluster.Builder(serverConf, new File(dir, "data"));
    if (ha) {
      builder.nnTopology(MiniDFSNNTopology.simpleHATopology());
    }
    cluster = builder.numDataNodes(dataNodes).storagesPerDatanode(1).build();
    String url = "hdfs://127.0.0.1:" + cluster.getNameNodePort(0);
    if (ha) {
      cluster.transitionToActive(0);
      url = "hdfs://" + NAMESERVICE;
      clientConf.set("dfs.nameservices", NAMESERVICE);
      clientConf.set("dfs.ha.namenodes." + NAMESERVICE, "nn0,nn1");
      for (int i = 0; i < 2; i++) {
        clientConf.set("dfs.namenode.rpc-address." + NAMESERVICE + ".nn" + i, "127.0.0.1:" + cluster.getNameNodePort(i));
      }
      clientConf.set(
          "dfs.client.failover.proxy.provider." + NAMESERVICE,
          "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider");
    }
    cluster.waitActive();
    clientConf.set("fs.defaultFS", url);
    writeSiteFile("core-site.xml", "^(fs|hadoop)\\.");
    writeSiteFile("hdfs-site.xml", "^dfs\\.");

    Configuration own = new Configuration();
    copy(clientConf, own);
    files = (DistributedFileSystem) FileSystem.newInstance(own);
    files.setPermission(new Path("/"), new FsPermission((short) 0777));
    return url;
  }

  private static void copy(Configuration from, Configuration to) {
    from.forEach(property -> to.set(property.getKey(), property.getValue()));
  }

  private void writeSiteFile(String name, String keyPattern) throws Exception {
    Configuration site = new Configuration(false);
    for (Map.Entry<String, String> property : clientConf.getValByRegex(keyPattern).entrySet()) {
      site.set(property.getKey(), property.getValue());
    }
    try (OutputStream stream = Files.newOutputStream(new File(dir, "conf/" + name).toPath())) {
      site.writeXml(stream);
    }
  }

  /** Carries out one command, whose words were separated by tabs. NameNodes and DataNodes count from 0. */
  private String obey(String[] words) throws Exception {
    switch (words[0]) {
      case "put" -> FileUtil.copy(new File(words[1]), files, new Path(words[2]), false, files.getConf());
      case "get" -> files.copyToLocalFile(false, new Path(words[1]), new Path(words[2]), true);
      case "rename" -> files.rename(new Path(words[1]), new Path(words[2]), Options.Rename.OVERWRITE);
      case "delete" -> files.delete(new Path(words[1]), true);
      case "chmod" -> files.setPermission(new Path(words[1]), new FsPermission(words[2]));
      // Adds a local file's bytes to a file, which is made if need be, and stays open until `close`.
      // With `flush`, the NameNode learns a length for the open block.
      case "write-open" -> {
        Path path = new Path(words[2]);
        FSDataOutputStream stream = files.exists(path) ? files.append(path) : files.create(path);
        openFiles.put(words[2], stream);
        Files.copy(new File(words[1]).toPath(), stream);
        if (words[3].equals("flush")) {
          stream.hflush();
        }
        // Another thread asks for the block. The caller's deadline ends this wait.
        while (files.getClient().getLocatedBlocks(path.toUri().getPath(), 0).isLastBlockComplete()) {
          Thread.sleep(10);
        }
      }
      case "close" -> openFiles.remove(words[1]).close();
      // Makes a folder whose files get this policy.
      case "erasure-code" -> {
        files.enableErasureCodingPolicy(words[2]);
        files.mkdirs(new Path(words[1]));
        files.setErasureCodingPolicy(new Path(words[1]), words[2]);
      }
      // How many bytes the DataNodes have sent to readers.
      case "sent-bytes" -> {
        long total = 0;
        for (DataNode node : cluster.getDataNodes()) {
          Field counter = node.getMetrics().getClass().getDeclaredField("bytesRead");
          counter.setAccessible(true);
          total += ((MutableCounterLong) counter.get(node.getMetrics())).value();
        }
        return Long.toString(total);
      }
      case "stop-datanode" -> stoppedDataNode = cluster.stopDataNode(Integer.parseInt(words[1]));
      case "restart-datanode" -> {
        cluster.restartDataNode(stoppedDataNode, true);
        cluster.waitActive();
      }
      case "activate" -> cluster.transitionToActive(Integer.parseInt(words[1]));
      case "standby" -> cluster.transitionToStandby(Integer.parseInt(words[1]));
      case "stop-namenode" -> cluster.shutdownNameNode(Integer.parseInt(words[1]));
      case "restart-namenode" -> cluster.restartNameNode(Integer.parseInt(words[1]), true);
      // A NameNode whose lock is held accepts calls and answers none, as in a long garbage collection.
      case "freeze-namenode" -> cluster.getNamesystem(Integer.parseInt(words[1])).writeLock();
      case "thaw-namenode" -> cluster.getNamesystem(Integer.parseInt(words[1])).writeUnlock();
      // Bytes a second for each DataNode; 0 lifts the limit.
      case "throttle" -> {
        for (DataNode node : cluster.getDataNodes()) {
          node.reconfigureProperty("dfs.datanode.data.read.bandwidthPerSec", words[1]);
        }
      }
      // How many clients each running DataNode is serving.
      case "transfers" -> {
        StringBuilder counts = new StringBuilder();
        for (DataNode node : cluster.getDataNodes()) {
          counts.append(node.getActiveTransferThreadCount()).append(' ');
        }
        return counts.toString();
      }
      default -> throw new IllegalArgumentException("unknown command " + words[0]);
    }
    return "";
  }
}
