import java.io.File;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.lib.input.TextInputFormat;
import org.apache.hadoop.mapreduce.lib.output.TextOutputFormat;
import org.apache.hadoop.util.ClassUtil;
import org.apache.hadoop.util.GenericOptionsParser;
import org.apache.tez.client.TezClient;
import org.apache.tez.common.TezUtils;
import org.apache.tez.dag.api.DAG;
import org.apache.tez.dag.api.Edge;
import org.apache.tez.dag.api.ProcessorDescriptor;
import org.apache.tez.dag.api.TezConfiguration;
import org.apache.tez.dag.api.Vertex;
import org.apache.tez.dag.api.client.DAGStatus;
import org.apache.tez.mapreduce.input.MRInput;
import org.apache.tez.mapreduce.output.MROutput;
import org.apache.tez.mapreduce.processor.SimpleMRProcessor;
import org.apache.tez.runtime.api.ProcessorContext;
import org.apache.tez.runtime.library.api.KeyValueReader;
import org.apache.tez.runtime.library.api.KeyValueWriter;
import org.apache.tez.runtime.library.api.KeyValuesReader;
import org.apache.tez.runtime.library.conf.OrderedPartitionedKVEdgeConfig;
import org.apache.tez.runtime.library.partitioner.HashPartitioner;
import org.apache.tez.runtime.library.processor.SimpleProcessor;

/**
 * Usage: TezWordCount [-D NAME=VALUE]... INPUT OUTPUT...
 *
 * <p>Runs one DAG for each output, so several need tez.am.mode.session. If wordcount.gate names a local file, the
 * first vertex creates it, and waits until someone deletes it.
 */
public class TezWordCount {
  public static void main(String[] arguments) throws Exception {
    TezConfiguration conf = new TezConfiguration();
    String[] paths = new GenericOptionsParser(conf, arguments).getRemainingArgs();
    conf.set(TezConfiguration.TEZ_AUX_URIS, "file://" + ClassUtil.findContainingJar(TezWordCount.class));
    TezClient client = TezClient.create("word count", conf);
    client.start();
    try {
      for (int index = 1; index < paths.length; index++) {
        DAGStatus status = client.submitDAG(dag(conf, paths[0], paths[index])).waitForCompletion();
        if (status.getState() != DAGStatus.State.SUCCEEDED) {
          throw new IllegalStateException(status.toString());
        }
      }
    } finally {
      client.stop();
    }
  }

  static DAG dag(TezConfiguration conf, String input, String output) throws Exception {
    ProcessorDescriptor splitter =
        ProcessorDescriptor.create(Split.class.getName()).setUserPayload(TezUtils.createUserPayloadFromConf(conf));
    Vertex split =
        Vertex.create("split", splitter)
            .addDataSource("lines", MRInput.createConfigBuilder(conf, TextInputFormat.class, input).build());
    Vertex sum =
        Vertex.create("sum", ProcessorDescriptor.create(Sum.class.getName()), 1)
            .addDataSink("counts", MROutput.createConfigBuilder(conf, TextOutputFormat.class, output).build());
    OrderedPartitionedKVEdgeConfig shuffle =
        OrderedPartitionedKVEdgeConfig.newBuilder(
                Text.class.getName(), IntWritable.class.getName(), HashPartitioner.class.getName())
            .build();
    return DAG.create(output)
        .addVertex(split)
        .addVertex(sum)
        .addEdge(Edge.create(split, sum, shuffle.createDefaultEdgeProperty()));
  }

  public static class Split extends SimpleProcessor {
    public Split(ProcessorContext context) {
      super(context);
    }

    @Override
    public void run() throws Exception {
      String gate = TezUtils.createConfFromUserPayload(getContext().getUserPayload()).get("wordcount.gate");
      if (gate != null) {
        File file = new File(gate);
        file.createNewFile();
        while (file.exists()) {
          Thread.sleep(100);
        }
      }
      KeyValueReader lines = (KeyValueReader) getInputs().get("lines").getReader();
      KeyValueWriter words = (KeyValueWriter) getOutputs().get("sum").getWriter();
      while (lines.next()) {
        for (String word : lines.getCurrentValue().toString().split(" ")) {
          words.write(new Text(word), new IntWritable(1));
        }
      }
    }
  }

  public static class Sum extends SimpleMRProcessor {
    public Sum(ProcessorContext context) {
      super(context);
    }

    @Override
    public void run() throws Exception {
      KeyValuesReader words = (KeyValuesReader) getInputs().get("split").getReader();
      KeyValueWriter counts = (KeyValueWriter) getOutputs().get("counts").getWriter();
      while (words.next()) {
        int count = 0;
        for (Object value : words.getCurrentValues()) {
          count += ((IntWritable) value).get();
        }
        counts.write(words.getCurrentKey(), new IntWritable(count));
      }
    }
  }
}
