import java.lang.instrument.ClassDefinition;
import java.lang.instrument.Instrumentation;
import javassist.ClassPool;
import javassist.CtClass;

/**
 * Turns every bind to the wildcard address into a bind to loopback.
 *
 * <p>Given a loopback address as its option, it makes the JVM act like a machine with that address: the JVM listens
 * there, connects from there, takes it for the local host, and takes other loopback addresses for other machines.
 */
public final class LoopbackAgent {
  private static final String SOCKET_ARGUMENTS =
      "(Ljava/net/ProtocolFamily;Ljava/io/FileDescriptor;Ljava/net/InetAddress;I)";

  public static void premain(String host, Instrumentation instrumentation) throws Exception {
    String own = "java.net.InetAddress.getByName(\"" + (host == null ? "127.0.0.1" : host) + "\")";
    CtClass sockets = ClassPool.getDefault().get("sun.nio.ch.Net");
    sockets.getMethod("bind", SOCKET_ARGUMENTS + "V").insertBefore("if ($3.isAnyLocalAddress()) $3 = " + own + ";");
    if (host != null) {
      // Left alone, Linux sends from 127.0.0.1 to every loopback address.
      sockets
          .getMethod("connect", SOCKET_ARGUMENTS + "I")
          .insertBefore("if (localAddress($2).getPort() == 0) bind($1, $2, " + own + ", 0);");
      CtClass addresses = ClassPool.getDefault().get("java.net.InetAddress");
      // After setBody, Java 25 refuses this class as malformed.
      addresses.getDeclaredMethod("getLocalHost").insertBefore("return " + own + ";");
      redefine(addresses, instrumentation);
      // Hadoop swaps a loopback address for the local host, so a master's web filter would admit only its own node.
      CtClass version4 = ClassPool.getDefault().get("java.net.Inet4Address");
      version4.getDeclaredMethod("isLoopbackAddress").setBody("return false;");
      redefine(version4, instrumentation);
    }
    redefine(sockets, instrumentation);
  }

  private static void redefine(CtClass changed, Instrumentation instrumentation) throws Exception {
    instrumentation.redefineClasses(new ClassDefinition(Class.forName(changed.getName()), changed.toBytecode()));
  }
}
