package election_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/processtest"
	"github.com/fedstreamer/streamer/pipeline/internal/election"
)

const childArgument = "campaign"

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == childArgument {
		fmt.Println(campaignUntilKilled(os.Args[2], os.Args[3]))
		os.Exit(1)
	}
	// These tests wait on timeouts and need no CPU, so all can run at once.
	_ = flag.Set("test.parallel", "16")
	os.Exit(m.Run())
}

// campaignUntilKilled says when it becomes the owner, and answers each line
// of input with what Confirm says, before it campaigns again.
func campaignUntilKilled(brokers, name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*hang)
	defer cancel()
	client, err := kafka.Dial(ctx, cluster.Config{Brokers: strings.Split(brokers, ",")})
	if err != nil {
		return err
	}
	group := newElection(client, name, "child", failover)
	for input := bufio.NewScanner(os.Stdin); ; {
		lease, err := group.Campaign(ctx)
		if err != nil {
			return err
		}
		fmt.Println("owner")
		if !input.Scan() {
			return input.Err()
		}
		fmt.Println(lease.Confirm(ctx))
		lease.Resign()
	}
}

func TestAPausedOrKilledOwnerIsReplaced(t *testing.T) {
	t.Parallel()
	g := newGroup(t)
	child := processtest.Self(t, childArgument, strings.Join(g.cluster.Brokers, ","), g.name)
	input, err := child.StdinPipe()
	require.NoError(t, err)
	pipe, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	t.Cleanup(func() { _ = child.Wait() })
	output := bufio.NewScanner(pipe)
	says := func(text string) {
		t.Helper()
		require.True(t, output.Scan())
		require.Contains(t, output.Text(), text)
	}
	says("owner")
	standby := g.campaign("", failover)
	g.settles(2, 2)

	processtest.Pause(t, child.Process)
	lease := standby.wins()
	// The question is waiting when the child wakes, so it races the next heartbeat.
	_, err = fmt.Fprintln(input)
	require.NoError(t, err)
	require.NoError(t, child.Process.Signal(syscall.SIGCONT))
	says(election.ErrLost.Error())
	g.settles(2, 2)
	time.Sleep(failover / 10)
	require.NoError(t, lease.Confirm(t.Context()))

	lease.Resign()
	says("owner")
	standby = standby.again()
	g.settles(2, 2)
	require.NoError(t, child.Process.Kill())
	standby.wins()
}
