package compat

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/processtest"
)

const (
	commandPackage = "github.com/fedstreamer/streamer/cmd/streamer"
	// commandTimeout ends a command that hangs.
	commandTimeout = 3 * time.Minute
)

var buildFolder string

func TestMain(m *testing.M) {
	defer func() { _ = os.RemoveAll(buildFolder) }()
	m.Run()
}

// binary gives STREAMER_BIN if that is set, and otherwise builds this tree's command.
var binary = sync.OnceValues(func() (path string, err error) {
	if path = os.Getenv("STREAMER_BIN"); path != "" {
		return path, nil
	}
	if err := listSources(); err != nil {
		return "", err
	}
	if buildFolder, err = os.MkdirTemp("", "compat"); err != nil {
		return "", err
	}
	path = filepath.Join(buildFolder, "streamer")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", path, commandPackage).CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, output)
	}
	return path, nil
})

// listSources reads the folders of the command's packages. Go's test cache watches
// only what the test process itself opens, and would otherwise miss changes to them.
func listSources() error {
	const format = "{{if and .Module .Module.Main}}{{.Dir}}\n{{.Module.Dir}}{{end}}"
	folders, err := exec.Command("go", "list", "-buildvcs=false", "-deps", "-f", format, commandPackage).Output()
	if err != nil {
		return fmt.Errorf("go list: %w", err)
	}
	for folder := range strings.Lines(string(folders)) {
		if _, err := os.ReadDir(strings.TrimSpace(folder)); err != nil {
			return err
		}
	}
	return nil
}

// folder is where commands run.
type folder struct {
	t   *testing.T
	dir string
}

func (f folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f folder) read(name string) string {
	f.t.Helper()
	data, err := os.ReadFile(f.path(name))
	require.NoError(f.t, err)
	return string(data)
}

func (f folder) command(args ...string) *exec.Cmd {
	f.t.Helper()
	path, err := binary()
	require.NoError(f.t, err)
	if emulator := os.Getenv("STREAMER_TEST_EMULATOR"); emulator != "" {
		path, args = emulator, append([]string{path}, args...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	f.t.Cleanup(cancel)
	command := exec.CommandContext(ctx, path, args...)
	command.Dir = f.dir
	return command
}

// streamer runs a command that must succeed, and gives its standard output.
func (f folder) streamer(args ...string) string {
	f.t.Helper()
	var log bytes.Buffer
	command := f.command(args...)
	command.Stderr = &log
	output, err := command.Output()
	require.NoError(f.t, err, "streamer %s\n%s%s", strings.Join(args, " "), output, &log)
	return string(output)
}

// start runs a command until the test ends, and gives what it prints and logs.
func (f folder) start(args ...string) *output {
	f.t.Helper()
	printed := &output{t: f.t}
	command := f.command(args...)
	command.Stdout, command.Stderr = printed, printed
	require.NoError(f.t, command.Start())
	f.t.Cleanup(func() {
		require.NoError(f.t, command.Process.Signal(syscall.SIGTERM))
		require.NoError(f.t, command.Wait(), "streamer %s\n%s", strings.Join(args, " "), printed)
	})
	return printed
}

// output is what a command prints, which a test can wait for.
type output struct {
	processtest.Output
	t *testing.T
}

// await waits for a pattern to match, and gives its first group.
func (o *output) await(pattern string) string {
	o.t.Helper()
	expression := regexp.MustCompile(pattern)
	require.Eventually(o.t, func() bool { return expression.MatchString(o.String()) },
		time.Minute, 5*time.Millisecond, "waiting for %s in:\n%s", pattern, o)
	return expression.FindStringSubmatch(o.String())[1]
}

// forEachRelease runs a subtest for each stored file that matches a pattern.
func forEachRelease(t *testing.T, pattern string, test func(t *testing.T, path string)) {
	paths, err := filepath.Glob(filepath.Join("testdata", "*", pattern))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		release := strings.Split(filepath.ToSlash(path), "/")[1]
		t.Run(release+"/"+strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), func(t *testing.T) {
			t.Parallel()
			test(t, path)
		})
	}
}
