#!/usr/bin/env bash
# Kills a pipeline and its Apache Kafka brokers under load, on loopback, and then
# audits what they left. Runs every part, or the named ones: soak.sh [one|three|workers|life|directed]
# SOAK_KILLS (200), SOAK_PORT (23092), for life SOAK_PERIODS (100) and SOAK_RETENTION (6s), and for
# directed SOAK_TIME (2m), change the defaults. The brokers also use the ports from SOAK_PORT + 100,
# and the gateways SOAK_PORT + 10 and + 11.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

kills=${SOAK_KILLS:-200}
port=${SOAK_PORT:-23092}
[[ $# -gt 0 ]] || set -- one three workers life directed
work=$(mktemp -d)
kafka_dir=

stop_kafka() {
  if [[ -d $kafka_dir ]]; then scripts/kafka.sh --dir "$kafka_dir" kill; fi
}

clean_up() {
  local status=$?
  stop_kafka
  if ((status == 0)); then rm -rf "$work"; else echo "soak.sh: logs and data are in $work" >&2; fi
}
trap clean_up EXIT

soak() {
  local count=$1 brokers began=$SECONDS
  shift
  echo "== $part: $count broker(s)"
  kafka_dir=$work/kafka-$part
  brokers=$(scripts/kafka.sh --dir "$kafka_dir" --port "$port" --brokers "$count" start)
  "$work/soak" -streamer "$work/streamer" -dir "$work/run-$part" -kafka-dir "$kafka_dir" -brokers "$brokers" "$@"
  stop_kafka
  echo "passed in $((SECONDS - began)) s"
}

# A second listener advertises the address of the soak's proxy, so that those who
# use it can be cut off.
soak_workers() {
  local listener=127.0.0.1:$((port + 1)) proxy=127.0.0.1:$((port + 2))
  cat >"$work/far.properties" <<SETTINGS
listeners=PLAINTEXT://127.0.0.1:$port,FAR://$listener,CONTROLLER://127.0.0.1:$((port + 100))
advertised.listeners=PLAINTEXT://127.0.0.1:$port,FAR://$proxy
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,FAR:PLAINTEXT,CONTROLLER:PLAINTEXT
SETTINGS
  KAFKA_SETTINGS=$work/far.properties soak 1 -partitions 12 -goal 16 -worker-faults 50 -kills 10 -cuts 2 \
    -far-listener "$listener" -far-address "$proxy"
}

# The broker looks for old segments, and measures quotas, on the scale of seconds.
# Its usual 3 s wait for a new group would make an outage outlast retention.
soak_life() {
  cat >"$work/life.properties" <<SETTINGS
log.initial.task.delay.ms=0
log.retention.check.interval.ms=250
log.segment.delete.delay.ms=1000
quota.window.num=2
group.initial.rebalance.delay.ms=0
SETTINGS
  KAFKA_SETTINGS=$work/life.properties soak 1 -periods "${SOAK_PERIODS:-100}" -retention "${SOAK_RETENTION:-6s}"
}

go build -o "$work/" ./cmd/streamer ./internal/testkit/soak
for part; do
  case $part in
    one) soak 1 -kills "$kills" -broker-restarts 5 -failovers 4 ;;
    three) soak 3 -kills $((kills / 5)) -leader-losses 2 ;;
    workers) soak_workers ;;
    life) soak_life ;;
    directed) soak 1 -directed "${SOAK_TIME:-2m}" -gateway-port $((port + 10)) ;;
    *) echo "usage: soak.sh [one|three|workers|life|directed]" >&2 && exit 2 ;;
  esac
done
