package main

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/internal/testkit/processtest"
	"github.com/fedstreamer/streamer/schemas"
)

// hangTimeout only keeps a broken test from hanging.
const hangTimeout = 2 * time.Minute

// TestMain lets tests that need signals run this binary as the command.
func TestMain(m *testing.M) {
	if os.Getenv("STREAMER_TEST_MAIN") != "" {
		main()
	}
	os.Exit(m.Run())
}

// output is what a command prints, which a test can wait for.
type output struct{ processtest.Output }

func (o *output) await(t *testing.T, text string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(o.String(), text) }, hangTimeout, 5*time.Millisecond, "waiting for %q in:\n%s", text, o)
}

// job is a command that runs in this process.
type job struct {
	stdout, stderr output
	cancel         context.CancelFunc
	done           chan struct{}
	status         int
}

func start(t *testing.T, stdin io.Reader, args ...string) *job {
	ctx, cancel := context.WithTimeout(context.Background(), hangTimeout)
	j := &job{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(j.done)
		j.status = execute(ctx, args, stdin, &j.stdout, &j.stderr)
	}()
	t.Cleanup(func() { cancel(); <-j.done })
	return j
}

// succeed waits for status 0, and gives standard output.
func (j *job) succeed(t *testing.T) string {
	t.Helper()
	<-j.done
	require.Zero(t, j.status, "%s", &j.stderr)
	return j.stdout.String()
}

func (j *job) stop(t *testing.T) string {
	t.Helper()
	j.cancel()
	return j.succeed(t)
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	return start(t, strings.NewReader(""), args...).succeed(t)
}

// fail requires the status and exactly one line of output, and gives that line.
func fail(t *testing.T, status int, args ...string) string {
	t.Helper()
	j := start(t, strings.NewReader(""), args...)
	<-j.done
	require.Equal(t, status, j.status, "%v: %s", args, &j.stderr)
	require.Empty(t, j.stdout.String())
	require.Regexp(t, `^streamer: [^\n]+\n$`, j.stderr.String())
	return j.stderr.String()
}

// spawn runs a command as a process of its own.
func spawn(t *testing.T, args ...string) (process *exec.Cmd, stdout, stderr *output) {
	t.Helper()
	process, stdout, stderr = processtest.Self(t, args...), new(output), new(output)
	process.Env = append(os.Environ(), "STREAMER_TEST_MAIN=1")
	process.Stdout, process.Stderr = stdout, stderr
	require.NoError(t, process.Start())
	t.Cleanup(func() { _, _ = process.Process.Kill(), process.Wait() })
	return process, stdout, stderr
}

// project is a folder with a config for the test cluster.
type project struct {
	t                          *testing.T
	dir, config, name, brokers string
	files                      int
}

// newProject writes a config with these settings, in which NAME stands for the
// pipeline's name.
func newProject(t *testing.T, settings string) *project {
	p := &project{t: t, dir: t.TempDir(), name: kafkatest.Name(t), brokers: strings.Join(kafkatest.Cluster(t).Brokers, ",")}
	p.config = p.write("streamer.yaml", fmt.Appendf(nil, "name: %s\nsource: {kafka: {brokers: %q}}\n%s",
		p.name, p.brokers, strings.ReplaceAll(settings, "NAME", p.name)))
	return p
}

// newEmbeddedProject is newProject on an embedded broker of its own.
func newEmbeddedProject(t *testing.T, settings string) *project {
	p := &project{t: t, dir: t.TempDir(), name: "trial"}
	p.config = p.write("streamer.yaml", []byte("name: trial\nsource: {kafka: {listen: '127.0.0.1:0'}}\n"+strings.ReplaceAll(settings, "NAME", p.name)))
	return p
}

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

func (p *project) write(name string, data []byte) string {
	require.NoError(p.t, os.WriteFile(p.path(name), data, 0o600))
	return p.path(name)
}

// update writes a file with one client's update of the variable w.
func (p *project) update(client string, round int64, w ...float32) string {
	data, err := schemas.EncodeUpdates(schemas.ClientUpdate{ClientID: client, Round: round, Variables: schemas.Model{"w": schemas.NewTensor(w)}})
	require.NoError(p.t, err)
	p.files++
	return p.write(fmt.Sprint(p.files, ".arrow"), data)
}

func (p *project) produce(files ...string) {
	p.t.Helper()
	succeed(p.t, append([]string{"produce", "--config", p.config}, files...)...)
}

func (p *project) run(flags ...string) string {
	p.t.Helper()
	return succeed(p.t, append([]string{"run", p.config, "--until-end"}, flags...)...)
}

// tail gives the lines of the topic <name>.<suffix>.
func (p *project) tail(suffix string, flags ...string) []map[string]any {
	p.t.Helper()
	return parseLines(p.t, succeed(p.t, append([]string{"tail", "--config", p.config, "-t", p.name + "." + suffix, "-e"}, flags...)...))
}

func parseLines(t *testing.T, text string) (lines []map[string]any) {
	t.Helper()
	for line := range strings.Lines(text) {
		var object map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &object), line)
		lines = append(lines, object)
	}
	return lines
}

// pick gives what each line holds at a path, printed.
func pick(lines []map[string]any, path ...string) (picked []string) {
	for _, line := range lines {
		var value any = line
		for _, key := range path {
			object, _ := value.(map[string]any)
			value = object[key]
		}
		picked = append(picked, fmt.Sprint(value))
	}
	return picked
}

// column gives a CSV column without its header, or nil if there is none.
func column(t *testing.T, path, name string) (cells []string) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	require.NoError(t, err)
	for i, header := range rows[0] {
		if header == name {
			for _, row := range rows[1:] {
				cells = append(cells, row[i])
			}
		}
	}
	return cells
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// hangUp serves a port that closes every connection, and counts them.
func hangUp(t *testing.T) (address string, visits *output) {
	listener, visits := listen(t), new(output)
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			fmt.Fprint(visits, ".")
			_ = connection.Close()
		}
	}()
	return listener.Addr().String(), visits
}
