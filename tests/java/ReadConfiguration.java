import java.io.File;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.net.InetSocketAddress;
import java.net.URL;
import java.net.URLClassLoader;
import java.net.URLEncoder;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.conf.HAUtil;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * Usage: FILE, each of whose lines is DIRECTORY NAME... Reads each directory from the class path, as a client does,
 * and prints "invalid", or a word for each name and then one for each of four kinds of RM address. A word is "=" and
 * a URL-encoded value, "none" or "invalid". The first line has all deprecated keys and the keys that replace them.
 */
public class ReadConfiguration {
  public static void main(String[] args) throws Exception {
    org.apache.log4j.LogManager.getLoggerRepository().setThreshold(org.apache.log4j.Level.OFF);
    new YarnConfiguration();
    System.out.println(String.join(" ", deprecatedKeys()));
    for (String line : Files.readAllLines(Paths.get(args[0]))) {
      System.out.println(answers(line.split(" ")));
    }
  }

  private static String answers(String[] words) throws Exception {
    URL[] directory = {new File(words[0]).toURI().toURL()};
    YarnConfiguration conf;
    try {
      Thread.currentThread().setContextClassLoader(new URLClassLoader(directory, Configuration.class.getClassLoader()));
      conf = new YarnConfiguration();
      conf.size();
    } catch (RuntimeException | StackOverflowError refusal) {
      return "invalid";
    }
    List<String> answers = new ArrayList<>();
    for (int i = 1; i < words.length; i++) {
      try {
        answers.add(word(conf.get(words[i])));
      } catch (IllegalStateException refusal) {
        answers.add("invalid");
      }
    }
    answers.add(addresses(conf, "address", 8032));
    answers.add(addresses(conf, "scheduler.address", 8030));
    answers.add(addresses(conf, "admin.address", 8033));
    boolean https = YarnConfiguration.useHttps(conf);
    answers.add(https ? addresses(conf, "webapp.https.address", 8090) : addresses(conf, "webapp.address", 8088));
    return String.join(" ", answers);
  }

  /** By the steps of a client's failover proxy provider. */
  private static String addresses(YarnConfiguration conf, String key, int port) throws Exception {
    List<String> found = new ArrayList<>();
    try {
      Collection<String> ids = HAUtil.isHAEnabled(conf) ? HAUtil.getRMHAIds(conf) : List.of("");
      for (String id : ids) {
        conf.set(YarnConfiguration.RM_HA_ID, id);
        InetSocketAddress address = conf.getSocketAddr(YarnConfiguration.RM_PREFIX + key, "0.0.0.0:" + port, port);
        found.add(address.getHostString() + ":" + address.getPort());
      }
    } catch (RuntimeException refusal) {
      return "invalid";
    }
    return found.isEmpty() ? "invalid" : word(String.join(",", found));
  }

  private static String word(String value) throws Exception {
    return value == null ? "none" : "=" + URLEncoder.encode(value, "UTF-8");
  }

  private static List<String> deprecatedKeys() throws Exception {
    Field field = Configuration.class.getDeclaredField("deprecationContext");
    field.setAccessible(true);
    Object context = ((AtomicReference<?>) field.get(null)).get();
    List<String> keys = new ArrayList<>();
    for (String name : List.of("getDeprecatedKeyMap", "getReverseDeprecatedKeyMap")) {
      Method method = context.getClass().getDeclaredMethod(name);
      method.setAccessible(true);
      ((Map<?, ?>) method.invoke(context)).keySet().forEach(key -> keys.add((String) key));
    }
    return keys;
  }
}
