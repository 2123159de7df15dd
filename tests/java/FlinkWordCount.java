import java.io.File;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringEncoder;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.core.fs.Path;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.BasePathBucketAssigner;
import org.apache.flink.util.Collector;

/**
 * Usage: FlinkWordCount INPUT OUTPUT GATE
 *
 * <p>The task that reads the input creates the local file GATE, and waits until someone deletes it.
 */
public class FlinkWordCount {
  public static void main(String[] arguments) throws Exception {
    FileSource<String> input =
        FileSource.forRecordStreamFormat(new TextLineInputFormat(), new Path(arguments[0])).build();
    FileSink<String> output =
        FileSink.forRowFormat(new Path(arguments[1]), new SimpleStringEncoder<String>())
            .withBucketAssigner(new BasePathBucketAssigner<>())
            .build();
    File gate = new File(arguments[2]);

    StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
    flink.setRuntimeMode(RuntimeExecutionMode.BATCH);
    flink
        .fromSource(input, WatermarkStrategy.noWatermarks(), "lines")
        .flatMap(
            (String line, Collector<Tuple2<String, Integer>> words) -> {
              gate.createNewFile();
              while (gate.exists()) {
                Thread.sleep(100);
              }
              for (String word : line.split(" ")) {
                words.collect(Tuple2.of(word, 1));
              }
            },
            Types.TUPLE(Types.STRING, Types.INT))
        .keyBy(count -> count.f0, Types.STRING)
        .sum(1)
        .map(count -> count.f0 + "\t" + count.f1)
        .sinkTo(output);
    flink.execute("word count");
  }
}
