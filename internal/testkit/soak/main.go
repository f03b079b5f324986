// Command soak kills a pipeline and its brokers under load, and then audits the
// topics and files. scripts/soak.sh runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/wait"
)

type options struct {
	streamer, dir, kafkaScript, kafkaDir, brokers  string
	kills, brokerRestarts, leaderLosses, failovers int
	goal, partitions, workerFaults, cuts           int
	farListener, farAddress                        string
	periods, gatewayPort                           int
	directed                                       time.Duration
	retention                                      time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.streamer, "streamer", "", "the binary to test")
	flag.StringVar(&o.dir, "dir", "", "an empty folder for configs, state and logs")
	flag.StringVar(&o.kafkaScript, "kafka-script", "scripts/kafka.sh", "the script that started the brokers")
	flag.StringVar(&o.kafkaDir, "kafka-dir", "", "that script's --dir")
	flag.StringVar(&o.brokers, "brokers", "", "the addresses that it printed")
	flag.IntVar(&o.kills, "kills", 0, "how often to kill -9 the pipeline")
	flag.IntVar(&o.brokerRestarts, "broker-restarts", 0, "how often to restart broker 1, by SIGKILL and SIGTERM in turn")
	flag.IntVar(&o.leaderLosses, "leader-losses", 0, "how often to kill -9 the broker that leads the ledger")
	flag.IntVar(&o.failovers, "failovers", 0, "how often a standby replaces the owner, killed and paused in turn")
	flag.IntVar(&o.goal, "goal", 5, "the number of updates that closes a round")
	flag.IntVar(&o.partitions, "partitions", 4, "the number of partitions")
	flag.IntVar(&o.workerFaults, "worker-faults", 0, "run three workers, and kill -9 or pause them this often")
	flag.IntVar(&o.cuts, "cuts", 0, "with workers, how often to cut the coordinator and a worker off from the broker")
	flag.StringVar(&o.farListener, "far-listener", "", "with workers, a second listener of the broker")
	flag.StringVar(&o.farAddress, "far-address", "", "the loopback address that it advertises, which this command serves and cuts")
	flag.IntVar(&o.periods, "periods", 0, "run the long life in place of all that, for at least this many retention periods")
	flag.DurationVar(&o.retention, "retention", 6*time.Second, "the long life's retention, which all its other times follow")
	flag.DurationVar(&o.directed, "directed", 0, "run a directed fleet in place of all that, and disturb it for this long")
	flag.IntVar(&o.gatewayPort, "gateway-port", 23102, "the first of the directed fleet's two gateways' ports")
	flag.Parse()
	if o.streamer == "" || o.dir == "" || o.kafkaDir == "" || o.brokers == "" {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	part := run
	if o.periods > 0 {
		part = runLife
	} else if o.directed > 0 {
		part = runDirected
	}
	err := part(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

// soak is one run: a pipeline on two machines, and its devices.
type soak struct {
	options
	name     string
	client   *kafka.Client
	devices  *devices
	machines [2]*machine
	// fleet is nil unless there are workers.
	fleet *fleet
	// midCommit counts the kills that were seen to fall inside a commit.
	midCommit int
}

func run(ctx context.Context, o options) (err error) {
	s := &soak{options: o, name: fmt.Sprint("soak-", time.Now().UnixMilli())}
	if s.client, err = kafka.Dial(ctx, cluster.Config{Brokers: strings.Split(o.brokers, ",")}); err != nil {
		return err
	}
	defer s.client.Close()
	brokers, disturb := []string{o.brokers, o.brokers}, s.disturb
	if o.workerFaults > 0 {
		s.fleet = &fleet{soak: s}
		defer s.fleet.close()
		if err := s.fleet.open(); err != nil {
			return err
		}
		brokers[1], disturb = o.farAddress, s.fleet.disturb
	}
	for i := range s.machines {
		if s.machines[i], err = newMachine(s, fmt.Sprint("machine", i+1), "run", brokers[i]); err != nil {
			return err
		}
		defer s.machines[i].kill()
	}
	// The first run creates the topics.
	if err := s.machines[0].command(ctx, "run", "--until-end"); err != nil {
		return err
	}
	s.devices = newDevices(s)
	stopDevices := s.devices.start(ctx)
	err = disturb(ctx)
	if err := errors.Join(err, stopDevices()); err != nil {
		return err
	}
	if err := s.finish(ctx); err != nil {
		return err
	}
	if err := s.audit(ctx); err != nil {
		return err
	}
	if err := s.machines[0].command(ctx, "replay"); err != nil {
		return err
	}
	fmt.Println("replay agrees with every round")
	return nil
}

// finish commits what is left, and lets both machines catch up.
func (s *soak) finish(ctx context.Context) error {
	for _, m := range s.machines {
		if err := m.stop(ctx); err != nil {
			return err
		}
	}
	if err := s.devices.flush(ctx); err != nil {
		return err
	}
	for _, m := range s.machines {
		if err := m.command(ctx, "run", "--until-end"); err != nil {
			return err
		}
	}
	return nil
}

// patience only keeps a broken run from hanging.
const patience = 2 * time.Minute

// await polls until something is done or has failed.
func await(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := wait.For(ctx, 10*time.Millisecond); err != nil {
			return fmt.Errorf("waiting until %s: %w", what, err)
		}
	}
}
