import java.net.URLDecoder;
import java.net.URLEncoder;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.security.authentication.util.KerberosName;

/**
 * Usage: FILE, each of whose lines is RULES PRINCIPAL... as URL-encoded words. Prints a line for each: "invalid",
 * or for each principal "=" and its short name, "none" if it has none, or "invalid" if a rule fails on it.
 */
public class ShortNames {
  public static void main(String[] args) throws Exception {
    System.setProperty("java.security.krb5.realm", "A.TEST");
    System.setProperty("java.security.krb5.kdc", "127.0.0.1");
    KerberosName.setRuleMechanism("hadoop");
    for (String line : Files.readAllLines(Paths.get(args[0]))) {
      System.out.println(answers(line.split(" ")));
    }
  }

  private static String answers(String[] words) throws Exception {
    try {
      KerberosName.setRules(URLDecoder.decode(words[0], "UTF-8"));
    } catch (IllegalArgumentException refusal) {
      return "invalid";
    }
    StringBuilder answers = new StringBuilder();
    for (int i = 1; i < words.length; i++) {
      answers.append(answer(URLDecoder.decode(words[i], "UTF-8"))).append(' ');
    }
    return answers.toString();
  }

  private static String answer(String principal) {
    try {
      return "=" + URLEncoder.encode(new KerberosName(principal).getShortName(), "UTF-8");
    } catch (KerberosName.NoMatchingRule refusal) {
      return "none";
    } catch (Exception failure) {
      return "invalid";
    }
  }
}
