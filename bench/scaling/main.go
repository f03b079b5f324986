// Command scaling measures what each process of a fleet spends on a backlog of
// updates, beside one process that does it all. It leaves out their start, and
// needs Linux for /proc. See docs/scaling.md.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

var (
	streamer   = flag.String("streamer", "", "the `binary` to measure")
	brokers    = flag.String("brokers", "", "the `addresses` of a Kafka cluster for tests; the topics made there are left behind")
	parameters = flag.Int("parameters", 25_000, "the number of float32 values in an update")
	partitions = flag.Int("partitions", 12, "the number of partitions")
	clients    = flag.Int("clients", 1000, "the number of clients a round on each partition")
	rounds     = flag.Int("rounds", 2, "the number of rounds to measure, with one more before and after")
	topic      = flag.String("topic", "", "keep the backlog under this `name`, and use it again if it is there")
	repeats    = flag.Int("repeats", 3, "how often to run each fleet; the run with the median total is shown")
)

func main() { harness.Main("scaling", run) }

// bench is a backlog on a topic, which each trial reads under a name of its own.
type bench struct {
	client           *kafka.Client
	dir, name, topic string
	trials           int
	// release is the first trial's last one, which every other must equal.
	release []byte
}

func run(ctx context.Context, dir string) {
	flag.Parse()
	if *streamer == "" || *brokers == "" || min(*parameters, *partitions, *clients, *rounds, *repeats) < 1 {
		harness.Check(flag.ErrHelp)
	}
	b := &bench{dir: dir, name: fmt.Sprint("scaling-", time.Now().UnixMilli())}
	b.topic = cmp.Or(*topic, b.name)
	b.client = harness.Must(kafka.Dial(ctx, cluster.Config{Brokers: strings.Split(*brokers, ",")}))
	defer b.client.Close()
	harness.WriteModel(dir+"/model.safetensors", schemas.Model{"w": schemas.Zeros(schemas.Float32, *parameters)})
	b.fill(ctx)
	fleets := []int{0, 1, 2, 4}
	results := make([][]fleetCost, len(fleets))
	// The first read of a topic costs more.
	b.trial(ctx, 0)
	// The fleets take turns, so that a slow spell of the machine falls on all.
	for range *repeats {
		for i, workers := range fleets {
			results[i] = append(results[i], b.trial(ctx, workers))
		}
	}
	printTable(results)
}

// fill writes every round's updates, one to a record, unless the topic has some.
func (b *bench) fill(ctx context.Context) {
	harness.Check(b.client.EnsureTopic(ctx, kafka.Topic{Name: b.topic, Partitions: *partitions, Config: map[string]string{"message.timestamp.type": "CreateTime"}}))
	if bounds := harness.Must(b.client.Bounds(ctx, b.topic)); bounds[0].End > 0 {
		return
	}
	random, values, began := rand.New(rand.NewPCG(1, 1)), make([]float32, *parameters), time.Now().UnixMilli()
	for i := range values {
		values[i] = random.Float32()
	}
	for partition := range *partitions {
		for round := range *rounds + 2 {
			messages := make([]kafka.Message, *clients)
			for i := range messages {
				values[random.IntN(len(values))] = random.Float32()
				client := fmt.Sprintf("device-%d-%d", partition, i)
				value := harness.Must(schemas.EncodeUpdates(schemas.ClientUpdate{
					ClientID: client, Round: int64(round + 1), Weight: new(float64(1 + i%9)), Variables: schemas.Model{"w": schemas.NewTensor(values)},
				}))
				messages[i] = kafka.Message{Key: []byte(client), Value: value, Timestamp: began + int64(round**clients+i)}
			}
			harness.Must(b.client.Produce(ctx, b.topic, int32(partition), messages...))
		}
	}
}

func printTable(results [][]fleetCost) {
	const megabyte = 1e6
	fmt.Printf("%d rounds of %d updates with %d parameters, on %d partitions\n\n", *rounds, *clients**partitions, *parameters, *partitions)
	fmt.Println("| Workers | Total CPU s | Against one process | `run` CPU s | Its share | `run` MB in | `run` MB out | Worker CPU s | Worker MB in | Worker MB out |")
	fmt.Println("|---|---|---|---|---|---|---|---|---|---|")
	var alone float64
	for _, runs := range results {
		slices.SortFunc(runs, func(a, b fleetCost) int { return int(a.total() - b.total()) })
		median := runs[len(runs)/2]
		total, run, workers := median.total().Seconds(), median.coordinator, "| | | |"
		if count := float64(len(median.workers)); count == 0 {
			alone = total
		} else {
			sum := sumOf(median.workers)
			workers = fmt.Sprintf("| %.2f | %.0f | %.1f |", sum.cpu.Seconds()/count, sum.read/megabyte/count, sum.written/megabyte/count)
		}
		fmt.Printf("| %d | %.2f | %.2f× | %.2f | %.0f%% | %.1f | %.1f %s\n", len(median.workers), total, total/alone,
			run.cpu.Seconds(), 100*run.cpu.Seconds()/total, run.read/megabyte, run.written/megabyte, workers)
	}
}
