// Reads a whole topic with librdkafka, which checks each batch's CRC, and
// discards it. It prints the seconds from the first record to the last, and the
// bytes of their values. With no arguments it prints the library's version.
#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long records, bytes;
static double began;

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec / 1e9;
}

static void fail(const char *why) {
  fprintf(stderr, "discard: %s\n", why);
  exit(1);
}

static void discard(rd_kafka_message_t *message, void *unused) {
  if (message->err) fail(rd_kafka_message_errstr(message));
  if (records++ == 0) began = now();
  bytes += message->len;
}

int main(int argc, char **argv) {
  if (argc == 1) return puts(rd_kafka_version_str()) < 0;
  if (argc < 5) fail("usage: discard BROKERS TOPIC PARTITIONS RECORDS [SETTING VALUE]...");
  char why[512];
  rd_kafka_conf_t *conf = rd_kafka_conf_new();
  if (rd_kafka_conf_set(conf, "bootstrap.servers", argv[1], why, sizeof why)) fail(why);
  for (int i = 5; i + 1 < argc; i += 2)
    if (rd_kafka_conf_set(conf, argv[i], argv[i + 1], why, sizeof why)) fail(why);
  rd_kafka_t *consumer = rd_kafka_new(RD_KAFKA_CONSUMER, conf, why, sizeof why);
  if (!consumer) fail(why);

  // Callbacks from one queue are the library's fastest way to consume.
  rd_kafka_topic_t *topic = rd_kafka_topic_new(consumer, argv[2], NULL);
  rd_kafka_queue_t *queue = rd_kafka_queue_new(consumer);
  for (int partition = 0; partition < atoi(argv[3]); partition++)
    if (rd_kafka_consume_start_queue(topic, partition, 0, queue)) fail(rd_kafka_err2str(rd_kafka_last_error()));
  for (long wanted = atol(argv[4]); records < wanted;)
    if (rd_kafka_consume_callback_queue(queue, 30000, discard, NULL) <= 0) fail("the topic has too few records");
  printf("%.6f %ld\n", now() - began, bytes);
}
