package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/wait"
)

// disturb spreads the kills between the faults of the brokers, and ends with the failovers.
func (s *soak) disturb(ctx context.Context) error {
	brokerFaults := s.brokerRestarts + s.leaderLosses
	for part := range brokerFaults + 1 {
		err := s.killRepeatedly(ctx, s.kills*(part+1)/(brokerFaults+1)-s.kills*part/(brokerFaults+1))
		switch {
		case err != nil:
			return err
		case part < s.brokerRestarts:
			err = s.restartBroker(ctx, []string{"kill", "stop"}[part%2])
		case part < brokerFaults:
			err = s.loseLeader(ctx)
		}
		if err != nil {
			return err
		}
	}
	fmt.Printf("%d kills of the pipeline (at least %d between a commit and its CSV row), %d broker restarts, %d leaders lost\n",
		s.kills, s.midCommit, s.brokerRestarts, s.leaderLosses)
	return s.failOver(ctx)
}

// killRepeatedly leaves the first machine running and releasing.
func (s *soak) killRepeatedly(ctx context.Context, kills int) error {
	m := s.machines[0]
	if m.process == nil {
		if err := m.start(); err != nil {
			return err
		}
	}
	for range kills {
		if err := s.killOnce(ctx, m); err != nil {
			return err
		}
		if err := m.start(); err != nil {
			return err
		}
	}
	return inOrder(with(m.awaitLog, owning), with(s.awaitReleases, m))(ctx)
}

// killOnce strikes during the start, at any time after it, or right upon a
// commit, which a random moment would seldom hit.
func (s *soak) killOnce(ctx context.Context, m *machine) error {
	defer m.kill()
	aim := rand.IntN(4)
	if aim == 0 {
		return inOrder(with(wait.For, rand.N(80*time.Millisecond)), plain(m.checkAlive))(ctx)
	}
	if err := m.awaitLog(ctx, owning); err != nil {
		return err
	}
	if aim == 1 {
		return inOrder(with(wait.For, rand.N(250*time.Millisecond)), plain(m.checkAlive))(ctx)
	}
	round, err := s.awaitCommit(ctx)
	if err := errors.Join(err, m.checkAlive()); err != nil {
		return err
	}
	m.kill()
	rows, err := os.ReadFile(m.path("metrics.csv"))
	if !bytes.Contains(rows, fmt.Appendf(nil, "\n%d,", round)) {
		s.midCommit++
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// awaitCommit returns as soon as the ledger gains a round.
func (s *soak) awaitCommit(ctx context.Context) (round int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var e entry
	seen := errors.New("seen")
	err = await(ctx, "a round is committed", func() (bool, error) {
		bounds, err := s.client.Bounds(ctx, s.name+".ledger")
		if err == nil {
			err = s.client.ReadValues(ctx, s.name+".ledger", 0, bounds[0].End, true, func(value kafka.Value) error {
				if err := json.Unmarshal(value.Data, &e); err != nil || e.Kind != "round" {
					return err
				}
				return seen
			})
		}
		if errors.Is(err, seen) || errors.Is(err, kafka.ErrUnavailable) {
			return errors.Is(err, seen), nil
		}
		return false, err
	})
	return e.Round, err
}

// awaitReleases waits for more rounds than can have been under way.
func (s *soak) awaitReleases(ctx context.Context, m *machine) error {
	from := s.devices.released.Load()
	return await(ctx, "rounds are released", func() (bool, error) { return s.devices.released.Load() > from+2, m.checkAlive() })
}

func (s *soak) kafka(ctx context.Context, command string, node int) error {
	output, err := exec.CommandContext(ctx, s.kafkaScript, "--dir", s.kafkaDir, command, fmt.Sprint(node)).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s %s %d: %w\n%s", s.kafkaScript, command, node, err, output)
	}
	return nil
}

// restartBroker demands that the running pipeline rides it out.
func (s *soak) restartBroker(ctx context.Context, how string) error {
	for _, command := range []string{how, "start"} {
		if err := s.kafka(ctx, command, 1); err != nil {
			return err
		}
	}
	return s.awaitReleases(ctx, s.machines[0])
}

// loseLeader demands releases while the broker is still away.
func (s *soak) loseLeader(ctx context.Context) error {
	var leader int
	err := await(ctx, "the ledger is on every broker", func() (bool, error) {
		ledger, err := s.describeLedger(ctx)
		leader = ledger.Leader.ID
		return err == nil && len(ledger.Isr) == len(ledger.Replicas), nil
	})
	if err != nil {
		return err
	}
	if err := s.kafka(ctx, "kill", leader); err != nil {
		return err
	}
	lost := time.Now()
	if err := s.awaitReleases(ctx, s.machines[0]); err != nil {
		return err
	}
	fmt.Printf("releases went on %.1f s after the ledger's leader was killed\n", time.Since(lost).Seconds())
	return s.kafka(ctx, "start", leader)
}

func (s *soak) describeLedger(ctx context.Context) (kafkago.Partition, error) {
	transport := new(kafkago.Transport)
	defer transport.CloseIdleConnections()
	client := kafkago.Client{Addr: kafkago.TCP(strings.Split(s.brokers, ",")...), Transport: transport}
	answer, err := client.Metadata(ctx, &kafkago.MetadataRequest{Topics: []string{s.name + ".ledger"}})
	if err != nil || len(answer.Topics) != 1 || len(answer.Topics[0].Partitions) != 1 {
		return kafkago.Partition{}, errors.Join(errors.New("the ledger was not described"), err)
	}
	return answer.Topics[0].Partitions[0], nil
}

// standbyJoins is long enough for a new process to join the group.
const standbyJoins = 2 * time.Second

func (s *soak) failOver(ctx context.Context) error {
	owner, standby := s.machines[0], s.machines[1]
	for i := range s.failovers {
		if standby.process == nil {
			if err := standby.start(); err != nil {
				return err
			}
		}
		if err := inOrder(with(wait.For, standbyJoins+rand.N(time.Second)), plain(standby.markLog), plain(owner.markLog))(ctx); err != nil {
			return err
		}
		if err := s.replace(ctx, owner, standby, i%2 == 1); err != nil {
			return err
		}
		owner, standby = standby, owner
	}
	return nil
}

func (s *soak) replace(ctx context.Context, owner, standby *machine, pause bool) error {
	if _, err := s.awaitCommit(ctx); err != nil {
		return err
	}
	how, began := "killed", time.Now()
	if pause {
		how = "paused"
		if err := owner.signal(syscall.SIGSTOP); err != nil {
			return err
		}
	} else {
		owner.kill()
	}
	if err := standby.awaitLog(ctx, owning); err != nil {
		return err
	}
	fmt.Printf("a %s owner was replaced in %.1f s\n", how, time.Since(began).Seconds())
	if err := s.awaitReleases(ctx, standby); err != nil || !pause {
		return err
	}
	if err := owner.signal(syscall.SIGCONT); err != nil {
		return err
	}
	return owner.awaitLog(ctx, standingDown)
}
