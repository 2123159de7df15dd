import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** An ApplicationMaster that runs its arguments as a command, in its own environment, as a workflow engine's does. */
public class Launcher {
  public static void main(String[] command) throws Exception {
    try (AMRMClient<AMRMClient.ContainerRequest> scheduler = AMRMClient.createAMRMClient()) {
      scheduler.init(new YarnConfiguration());
      scheduler.start();
      scheduler.registerApplicationMaster("", -1, "");
      int status = new ProcessBuilder(command).inheritIO().start().waitFor();
      scheduler.unregisterApplicationMaster(
          status == 0 ? FinalApplicationStatus.SUCCEEDED : FinalApplicationStatus.FAILED, "exit status " + status, "");
    }
  }
}
