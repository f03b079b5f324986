#!/usr/bin/env bash
# Runs Apache Kafka on loopback for tests. Needs Java 17 or later and Maven.
set -euo pipefail

usage() {
  cat >&2 <<'USAGE'
usage: kafka.sh [--port N] [--dir DIR] [--brokers N] [--set KEY=VALUE]... COMMAND

  start             start every node that is down, wait, print the addresses
  stop [NODE]       stop cleanly and keep the data
  kill [NODE]       kill -9
  restart [NODE]    stop if running, start, wait
  addresses         print the addresses, for STREAMER_TEST_BROKERS
  fetch             only download Kafka
  tool NAME ARG...  run one of Kafka's tools against this cluster: topics, acls,
                    configs, consumer-groups, get-offsets, delete-records,
                    leader-election, console-consumer, console-producer

Nodes count from 1; without NODE a command applies to all. Node i listens on
port+i-1 and its controller on port+100+i-1. DIR remembers the port, the
number of brokers and each --set. Other settings are Kafka's own, apart from
those that fit replication to the number of brokers.

  --port     KAFKA_PORT     19092
  --dir      KAFKA_DIR      CACHE/data-PORT
  --brokers  KAFKA_BROKERS  1
  --set                     a server property, from a node's next start on
             KAFKA_VERSION  4.1.1
             KAFKA_HEAP     512m
             KAFKA_JAVA     flags for the JVM, in place of those for a quick start
             KAFKA_SETTINGS a file of server properties that override ours

CACHE is ${XDG_CACHE_HOME:-~/.cache}/streamer/kafka.
USAGE
  exit 2
}

die() {
  echo "kafka.sh: $*" >&2
  exit 1
}

version=${KAFKA_VERSION:-4.1.1}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/streamer/kafka
libs=$cache/$version
port=${KAFKA_PORT:-19092}
dir=${KAFKA_DIR:-}
brokers=${KAFKA_BROKERS:-1}
further=()

while [[ ${1:-} == -* ]]; do
  [[ $# -ge 2 ]] || usage
  case $1 in
    --port) port=$2 ;;
    --dir) dir=$2 ;;
    --brokers) brokers=$2 ;;
    --set) further+=("$2") ;;
    *) usage ;;
  esac
  shift 2
done
[[ $# -ge 1 ]] || usage
dir=${dir:-$cache/data-$port}
[[ $dir == /* ]] || dir=$PWD/$dir
if [[ -f $dir/cluster ]]; then
  read -r port brokers cluster_id <"$dir/cluster"
fi
[[ $port =~ ^[1-9][0-9]*$ && $brokers =~ ^[1-9]$ ]] || die "--port takes a number, and --brokers 1 to 9"

# The default trades peak speed for a quick start.
read -ra java_flags <<<"${KAFKA_JAVA:--XX:TieredStopAtLevel=1 -XX:+UseSerialGC}"
java_flags+=(-XX:-UsePerfData -cp "$libs/*" "-Dlog4j2.configurationFile=$libs/log4j2.properties")

fetch() {
  command -v java >/dev/null || die "java is missing: install Java 17 or later"
  [[ -d $libs ]] && return
  command -v mvn >/dev/null || die "mvn is missing: install Maven, which downloads Kafka"
  echo "kafka.sh: downloading Kafka $version" >&2
  mkdir -p "$cache"
  local work
  work=$(mktemp -d "$cache/fetch.XXXXXX")
  cat >"$work/pom.xml" <<POM
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>kafka</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>$version</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>$version</version></dependency>
    <dependency><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId><version>2.24.3</version></dependency>
  </dependencies>
</project>
POM
  if ! mvn -B -q -f "$work/pom.xml" -DoutputDirectory="$work/$version" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies >&2; then
    rm -rf "$work"
    die "Maven could not download Kafka $version"
  fi
  cat >"$work/$version/log4j2.properties" <<'LOG'
appender.err.type=Console
appender.err.name=err
appender.err.target=SYSTEM_ERR
appender.err.layout.type=PatternLayout
appender.err.layout.pattern=%d %p %c{1} %m%n
rootLogger.level=WARN
rootLogger.appenderRef.err.ref=err
logger.ready.name=kafka.server.KafkaRaftServer
logger.ready.level=INFO
LOG
  [[ -d $libs ]] || mv "$work/$version" "$cache/"
  rm -rf "$work"
}

addresses() {
  local node list=
  for node in $(seq "$brokers"); do
    list+=,127.0.0.1:$((port + node - 1))
  done
  echo "${list#,}"
}

settings() {
  local node=$1 peer voters='' replicas=$((brokers < 3 ? brokers : 3))
  for peer in $(seq "$brokers"); do
    voters+=,$peer@127.0.0.1:$((port + 100 + peer - 1))
  done
  cat <<SETTINGS
process.roles=broker,controller
node.id=$node
controller.quorum.voters=${voters#,}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:$((port + node - 1)),CONTROLLER://127.0.0.1:$((port + 100 + node - 1))
log.dirs=$dir/$node/data
offsets.topic.replication.factor=$replicas
transaction.state.log.replication.factor=$replicas
transaction.state.log.min.isr=$((replicas / 2 + 1))
SETTINGS
  if ((replicas > 1)); then
    echo "default.replication.factor=$replicas"
    echo "min.insync.replicas=$((replicas / 2 + 1))"
  fi
  cat "$dir/settings" "${KAFKA_SETTINGS:-/dev/null}"
}

# A pid counts only while it still names this node, since pids are reused.
running() {
  [[ -f $dir/$1/pid ]] && ps -ww -o args= -p "$(<"$dir/$1/pid")" | grep -qF "$dir/$1/server.properties"
}

launch() {
  local home=$dir/$1 detach=(nohup)
  running "$1" && return
  mkdir -p "$home"
  settings "$1" >"$home/server.properties"
  if [[ ! -f $home/data/meta.properties ]]; then
    java "${java_flags[@]}" kafka.tools.StorageTool format --cluster-id="$cluster_id" \
      --config "$home/server.properties" >"$home/log" 2>&1 || die "formatting failed: $(tail -n 20 "$home/log")"
  fi
  command -v setsid >/dev/null && detach=(setsid)
  : >"$home/log"
  "${detach[@]}" java "-Xmx${KAFKA_HEAP:-512m}" "${java_flags[@]}" kafka.Kafka "$home/server.properties" \
    </dev/null >>"$home/log" 2>&1 &
  echo $! >"$home/pid"
}

await() {
  local give_up=$((SECONDS + 180))
  until grep -q 'Kafka Server started' "$dir/$1/log"; do
    sleep 0.2
    running "$1" || die "node $1 exited: $(tail -n 20 "$dir/$1/log")"
    ((SECONDS < give_up)) || die "node $1 is not ready after 180 s; see $dir/$1/log"
  done
}

start() {
  local node
  fetch
  if [[ ! -f $dir/cluster ]]; then
    mkdir -p "$dir"
    cluster_id=$(head -c 16 /dev/urandom | base64 | tr '+/' 'AB' | tr -d '=')
    echo "$port $brokers $cluster_id" >"$dir/cluster"
  fi
  printf '%s\n' "${further[@]:-}" >>"$dir/settings"
  for node; do launch "$node"; done
  for node; do await "$node"; done
  addresses
}

# Nodes go one at a time. The last of several has no quorum to hand its
# partitions to and would wait for minutes, so each gets 20 s.
signal() {
  local name=$1 node give_up
  shift
  for node; do
    give_up=$((SECONDS + 20))
    if running "$node"; then kill -s "$name" "$(<"$dir/$node/pid")"; fi
    while running "$node"; do
      ((SECONDS < give_up)) || kill -s KILL "$(<"$dir/$node/pid")" 2>/dev/null || true
      sleep 0.1
    done
    rm -f "$dir/$node/pid"
  done
}

tool() {
  local class
  case ${1:-} in
    topics) class=org.apache.kafka.tools.TopicCommand ;;
    acls) class=org.apache.kafka.tools.AclCommand ;;
    configs) class=kafka.admin.ConfigCommand ;;
    consumer-groups) class=org.apache.kafka.tools.consumer.group.ConsumerGroupCommand ;;
    get-offsets) class=org.apache.kafka.tools.GetOffsetShell ;;
    delete-records) class=org.apache.kafka.tools.DeleteRecordsCommand ;;
    leader-election) class=org.apache.kafka.tools.LeaderElectionCommand ;;
    console-consumer) class=org.apache.kafka.tools.consumer.ConsoleConsumer ;;
    console-producer) class=org.apache.kafka.tools.ConsoleProducer ;;
    *) usage ;;
  esac
  shift
  fetch
  exec java -Xmx256m "${java_flags[@]}" "$class" --bootstrap-server "$(addresses)" "$@"
}

command=$1
shift
if [[ $command != tool ]]; then
  [[ $# -le 1 ]] || usage
  [[ $# -eq 0 || $1 =~ ^[1-$brokers]$ ]] || die "there is no node $1: the cluster has $brokers"
  # shellcheck disable=SC2046 # one word per node
  [[ $# -eq 1 ]] || set -- $(seq "$brokers")
fi
case $command in
  start) start "$@" ;;
  stop) signal TERM "$@" ;;
  kill) signal KILL "$@" ;;
  restart)
    signal TERM "$@"
    start "$@"
    ;;
  addresses) addresses ;;
  fetch) fetch ;;
  tool) tool "$@" ;;
  *) usage ;;
esac
