import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.ql.DriverFactory;
import org.apache.hadoop.hive.ql.IDriver;
import org.apache.hadoop.hive.ql.session.SessionState;

/** Runs each argument as a statement of one Hive session, and prints the rows. */
public class HiveQueries {
  public static void main(String[] statements) {
    try {
      run(statements);
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
    System.exit(0); // Some of Hive's threads never end.
  }

  static void run(String[] statements) throws Exception {
    HiveConf conf = new HiveConf();
    SessionState session = SessionState.start(conf);
    for (String statement : statements) {
      try (IDriver driver = DriverFactory.newDriver(conf)) {
        driver.run(statement);
        for (List<Object> rows = new ArrayList<>(); driver.getResults(rows); rows.clear()) {
          rows.forEach(System.out::println);
        }
      }
    }
    session.close();
  }
}
