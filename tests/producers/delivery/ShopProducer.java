import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.SchemaParser;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteBufferSerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends runs as docs/wire.md says. Arguments: schema folder, brokers, topic, run ids. */
public class ShopProducer {
  static final Map<String, Schema> SCHEMAS = new HashMap<>();

  public static void main(String[] args) throws Exception {
    var parser = new SchemaParser();
    for (File file : new File(args[0]).listFiles()) parser.parse(file);
    for (Schema schema : parser.getParsedNamedSchemas()) SCHEMAS.put(schema.getName(), schema);
    var encoder = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), SCHEMAS.get("Batch"));

    Map<String, Object> config =
        Map.of("bootstrap.servers", args[1], "acks", "all", "enable.metrics.push", false);
    try (var kafka = new KafkaProducer<>(config, new StringSerializer(), new ByteBufferSerializer())) {
      for (String runId : List.of(args).subList(3, args.length)) {
        for (GenericRecordBuilder body : run()) {
          var event = record("Event").set("body", body.build()).build();
          var batch = record("Batch").set("run_id", runId).set("events", List.of(event)).build();
          kafka.send(new ProducerRecord<>(args[2], runId, encoder.encode(batch))).get();
        }
      }
    }
  }

  static List<GenericRecordBuilder> run() {
    long now = System.currentTimeMillis() * 1000;
    var http = record("Http").set("method", "POST").set("status", 200)
        .set("url", "https://api.openai.com/v1/chat/completions");
    return List.of(
        event("RunStarted", 0).set("service", "java-shop").set("at_us", now)
            .set("input", json("{'ticket': 'Where is A-1?'}")).set("inexact", "its agent is Java"),
        step(1, "http", "POST api.openai.com/v1/chat/completions")
            .set("format", "http").set("http", http.build())
            .set("request", json("{'model': 'gpt-4o', 'messages': [{'role': 'user', 'content': 'A-1?'}]}"))
            .set("response", json("{'choices': [{'message': {'role': 'assistant', 'content': 'On it.'}}],"
                + " 'usage': {'prompt_tokens': 11, 'completion_tokens': 3}}")),
        event("Heartbeat", 0),
        step(2, "tool", "findOrder")
            .set("request", json("{'id': 'A-1'}")).set("response", json("{'state': 'shipped'}")),
        event("RunEnded", 3).set("at_us", now + 5000)
            .set("output", json("'Shipped.'")).set("step_counts", Map.of("java", 2L)));
  }

  static GenericRecordBuilder step(long seq, String kind, String name) {
    var symbol = new GenericData.EnumSymbol(SCHEMAS.get("Kind"), kind);
    return event("Step", seq).set("kind", symbol).set("name", name);
  }

  static GenericRecordBuilder event(String name, long seq) {
    return record(name).set("source", "java").set("seq", seq);
  }

  static GenericRecordBuilder record(String name) {
    return new GenericRecordBuilder(SCHEMAS.get(name));
  }

  static ByteBuffer json(String singleQuoted) {
    return ByteBuffer.wrap(singleQuoted.replace('\'', '"').getBytes(UTF_8));
  }
}
