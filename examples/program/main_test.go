package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/internal/testkit/processtest"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/file"
)

const asProgram = "STREAMER_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// killAfter runs the program until it has reported that many rounds, and gives
// the first of them.
func killAfter(t *testing.T, dir string, rounds int) (first int) {
	command := processtest.Self(t, "-dir", dir, "-rounds", "100000")
	command.Env, command.Stderr = append(os.Environ(), asProgram+"=1"), os.Stderr
	output, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	lines := bufio.NewScanner(output)
	for i := range rounds {
		require.True(t, lines.Scan())
		if i == 0 {
			_, err := fmt.Sscanf(lines.Text(), "simulated round %d", &first)
			require.NoError(t, err)
		}
	}
	require.NoError(t, command.Process.Kill())
	require.ErrorContains(t, command.Wait(), "killed")
	return first
}

func TestAKilledSimulationGoesOnAsIfUnbroken(t *testing.T) {
	broken, whole := t.TempDir(), t.TempDir()
	require.Equal(t, 1, killAfter(t, broken, 5))
	require.Greater(t, killAfter(t, broken, 4), 5)
	require.Greater(t, killAfter(t, broken, 3), 9)
	states, err := file.OpenStateManager(filepath.Join(broken, "state"), file.StateOptions{ReadOnly: true})
	require.NoError(t, err)
	_, reached, err := store.LoadLatest(t.Context(), states)
	require.NoError(t, err)
	rounds := reached + 10

	resumed, err := simulate(t.Context(), broken, rounds, io.Discard)
	require.NoError(t, err)
	unbroken, err := simulate(t.Context(), whole, rounds, io.Discard)
	require.NoError(t, err)
	require.Equal(t, unbroken, resumed)
	require.InDeltaSlice(t, truth, resumed, 0.05)
	for _, name := range []string{"metrics.csv", fmt.Sprintf("models/release_%d.safetensors", rounds)} {
		want, err := os.ReadFile(filepath.Join(whole, name))
		require.NoError(t, err)
		got, err := os.ReadFile(filepath.Join(broken, name))
		require.NoError(t, err)
		require.Equal(t, string(want), string(got), name)
	}
}

func TestKafkaAgreesWithTheSimulationAcrossARestart(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	o := options{dir: t.TempDir(), brokers: strings.Join(kafkatest.Cluster(t).Brokers, ","), name: kafkatest.Name(t)}
	for _, o.rounds = range []int64{3, 6} {
		var out bytes.Buffer
		require.NoError(t, run(ctx, o, &out))
		require.Contains(t, out.String(), "the same within")
	}
}
