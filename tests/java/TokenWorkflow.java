import java.io.DataOutputStream;
import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.security.PrivilegedExceptionAction;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.util.ConverterUtils;
import org.apache.hadoop.yarn.util.Records;

/**
 * Usage: FIRST SECOND SOURCE. Gets a token from one router, and uses, renews and cancels it on another.
 * In between, a launcher that carries it starts a job from its container, by running SOURCE with "child SECOND".
 */
public class TokenWorkflow {
  public static void main(String[] args) throws Exception {
    if (args[0].equals("child")) {
      submit(client(args[1]), "child", null);
      return;
    }
    Token<?> token = ConverterUtils.convertFromYarn(
        client(args[0]).getRMDelegationToken(new Text("alice")), NetUtils.createSocketAddr(args[1]));
    System.out.println("token " + token.encodeToUrlString());
    System.out.println("used " + use(token, args[1]));
    YarnConfiguration second = conf(args[1]);
    System.out.println("renewed " + (token.renew(second) > System.currentTimeMillis()));
    if (args.length > 2) {
      launch(client(args[0]), token, args[1], args[2]);
    }
    token.cancel(second);
    System.out.println("after cancel " + use(token, args[1]));
  }

  private static void launch(YarnClient yarn, Token<?> token, String router, String source) throws Exception {
    Credentials credentials = new Credentials();
    credentials.addToken(token.getService(), token);
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    credentials.writeTokenStorageToStream(new DataOutputStream(bytes));
    String command = "env -u KRB5CCNAME java -cp '" + System.getProperty("java.class.path") + "' -Djava.security.krb5.conf="
        + System.getenv("KRB5_CONFIG") + " " + source + " child " + router + " 2><LOG_DIR>/stderr";
    ApplicationId id = submit(yarn, "launcher", ContainerLaunchContext.newInstance(
        Map.of(), Map.of(), List.of(command), null, ByteBuffer.wrap(bytes.toByteArray()), null));
    while (yarn.getApplicationReport(id).getFinishTime() == 0) {
      Thread.sleep(200);
    }
    System.out.println("launcher " + yarn.getApplicationReport(id).getDiagnostics());
  }

  private static ApplicationId submit(YarnClient yarn, String name, ContainerLaunchContext master) throws Exception {
    ApplicationSubmissionContext context = yarn.createApplication().getApplicationSubmissionContext();
    context.setApplicationName(name);
    context.setMaxAppAttempts(1);
    context.setUnmanagedAM(master == null);
    context.setResource(Resource.newInstance(512, 1));
    context.setAMContainerSpec(master == null ? Records.newRecord(ContainerLaunchContext.class) : master);
    return yarn.submitApplication(context);
  }

  private static String use(Token<?> token, String router) throws Exception {
    UserGroupInformation holder = UserGroupInformation.createRemoteUser("somebody");
    holder.addToken(token);
    return holder.doAs((PrivilegedExceptionAction<String>) () -> {
      try {
        YarnClient yarn = client(router);
        ApplicationId id = submit(yarn, "x".repeat(100_000), null);
        yarn.killApplication(id);
        return yarn.getApplicationReport(id).getUser();
      } catch (Exception refusal) {
        return refusal.getClass().getSimpleName();
      }
    });
  }

  private static YarnConfiguration conf(String router) {
    YarnConfiguration conf = new YarnConfiguration();
    conf.setBoolean(YarnConfiguration.RM_HA_ENABLED, false);  // With HA, the next key would not be read.
    conf.set(YarnConfiguration.RM_ADDRESS, router);
    conf.setLong(YarnConfiguration.RESOURCEMANAGER_CONNECT_MAX_WAIT_MS, 0);
    return conf;
  }

  private static YarnClient client(String router) {
    YarnClient yarn = YarnClient.createYarnClient();
    yarn.init(conf(router));
    yarn.start();
    return yarn;
  }
}
