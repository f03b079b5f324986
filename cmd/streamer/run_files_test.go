package main

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/config"
)

const inPairs = "rounds: {goal: 2}\nrelease: [{csv: {path: out.csv}}]\n"

// newFileProject reads every CSV file beside its config, and has no broker.
func newFileProject(t *testing.T, settings string) *project {
	p := &project{t: t, dir: t.TempDir(), name: "trial"}
	p.config = p.write("streamer.yaml", []byte("name: trial\nsource: {files: {paths: ['*.csv']}}\nstate: {dir: state}\n"+settings))
	return p
}

func (p *project) save(name, text string) { p.write(name, []byte(text)) }

func (p *project) extend(name, text string) {
	file, err := os.OpenFile(p.path(name), os.O_APPEND|os.O_WRONLY, 0)
	require.NoError(p.t, err)
	_, err = file.WriteString(text)
	require.NoError(p.t, err)
	require.NoError(p.t, file.Close())
}

func (p *project) read(name string) string {
	data, err := os.ReadFile(p.path(name))
	require.NoError(p.t, err)
	return string(data)
}

// means gives the released values of the variable w.
func (p *project) means() (means []string) {
	for _, cell := range column(p.t, p.path("out.csv"), "model/w") {
		means = append(means, strings.TrimSuffix(cell, ".0"))
	}
	return means
}

func (p *project) awaitMeans(want ...string) {
	p.t.Helper()
	require.Eventually(p.t, func() bool {
		data, _ := os.ReadFile(p.path("out.csv"))
		return strings.Count(string(data), "\n") > len(want)
	}, hangTimeout, 10*time.Millisecond)
	require.Equal(p.t, want, p.means())
}

// footprint maps each file of the state folder to its time and content.
func (p *project) footprint() map[string]string {
	found := map[string]string{}
	require.NoError(p.t, filepath.WalkDir(p.path("state"), func(path string, entry fs.DirEntry, err error) error {
		require.NoError(p.t, err)
		info, err := entry.Info()
		require.NoError(p.t, err)
		data, _ := os.ReadFile(path)
		found[path] = fmt.Sprint(info.ModTime(), string(data))
		return nil
	}))
	return found
}

func TestFilesGiveWhatKafkaGives(t *testing.T) {
	t.Parallel()
	const settings = "rounds: {goal: 3}\noptimizer: {name: adam, learning_rate: 0.1}\nrelease: [{csv: {path: out.csv}}]\n"
	files, topic := newFileProject(t, settings), newProject(t, settings)
	for file := range 3 {
		text := "client_id,weight,w\n"
		for row := range 5 {
			client, weight, w := fmt.Sprint("c", (file*5+row)%7), float64(row), 0.1*float64(file+row)
			text += fmt.Sprintf("%s,%v,%v\n", client, weight, w)
			topic.send("", arrowUpdate(t, client, weight, w))
		}
		files.save(fmt.Sprint(file+9, ".csv"), text)
	}
	assert.JSONEq(t, topic.run("--json"), files.run("--json"))
	require.Greater(t, len(files.means()), 3)
	assert.Equal(t, topic.read("out.csv"), files.read("out.csv"))
	assert.NoDirExists(t, files.path(".streamer"), "no broker was started")
}

func TestLaterRunsTakeOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	p := newFileProject(t, inPairs)
	p.save("m.csv", "client_id,w\na,1\nb,3\nc,5")
	assert.Contains(t, p.run(), "1 update for round 2")
	assert.Contains(t, p.run(), "Committed 0 rounds")

	p.extend("m.csv", "\nd,8\ne,10\n")
	p.run()
	p.save("a.csv", "client_id,w\nf,20\n")
	p.run()
	require.Equal(t, []string{"2", "6.5", "15"}, p.means())

	require.NoError(t, os.Rename(p.path("m.csv"), p.path("renamed.csv")))
	require.NoError(t, os.Chtimes(p.path("a.csv"), time.Time{}, time.Now().Add(-time.Hour)))
	assert.Contains(t, p.run(), "Admitted 0 updates and rejected 0")

	// The rows outlive their files, and the folder may move.
	require.NoError(t, os.Remove(p.path("renamed.csv")))
	checkpoints, err := filepath.Glob(p.path("state/program_state_*"))
	require.NoError(t, err)
	require.NotEmpty(t, checkpoints)
	for _, path := range checkpoints {
		require.NoError(t, os.Remove(path))
	}
	moved := filepath.Join(t.TempDir(), "moved")
	require.NoError(t, os.Rename(p.dir, moved))
	p.dir, p.config = moved, filepath.Join(moved, "streamer.yaml")
	assert.Contains(t, p.run(), "Admitted 0 updates and rejected 0")
	assert.Equal(t, []string{"2", "6.5", "15"}, p.means())
}

func TestRowsWithListsMayBeAppended(t *testing.T) {
	t.Parallel()
	p := newFileProject(t, inPairs)
	p.save("a.jsonl", "")
	for i := range 4 {
		p.extend("a.jsonl", fmt.Sprintf(`{"client_id": "c%d", "metrics": {"loss": %[1]d}, "w": [[%[1]d, 1], [2, 3%[1]d]]}`+"\n", i))
		p.run("--set", "source.files.paths=a.jsonl")
	}
	assert.Equal(t, []string{"0.5", "2.5"}, column(t, p.path("out.csv"), "metrics/loss"))
	assert.Equal(t, []string{"[[0.5, 1.0], [2.0, 30.5]]", "[[2.5, 1.0], [2.0, 32.5]]"}, p.means())
}

func TestFollowedFilesKeepTheirOrder(t *testing.T) {
	t.Parallel()
	p := newFileProject(t, inPairs)
	p.save("1.csv", "client_id,w\na,1\nb,3")
	p.save("2.csv", "client_id,w\nc,10\nd,20\n")
	running := start(t, strings.NewReader(""), "run", p.config)
	running.stderr.await(t, "waiting for updates")
	// The unended line counts once the file is old enough.
	require.NoError(t, os.Chtimes(p.path("1.csv"), time.Time{}, time.Now().Add(-time.Hour)))
	p.awaitMeans("2", "15")
	running.stop(t)
}

func TestAChangedFileStopsTheRun(t *testing.T) {
	t.Parallel()
	const original = "client_id,w\na,1\nb,3"
	p := newFileProject(t, inPairs)
	p.save("a.csv", original)
	p.run()
	for _, changed := range []string{"client_id,w\na,2\nb,3\nc,1\nd,1\n", "client_id,w\na,1\n", original + "5\n", ""} {
		p.save("a.csv", changed)
		assert.Regexp(t, "a.csv has changed.*Restore it.*delete "+regexp.QuoteMeta(p.path("state")), fail(t, 1, "run", p.config, "--until-end"))
	}
	p.save("a.csv", original)
	assert.Contains(t, p.run(), "Admitted 0 updates")
	assert.Contains(t, fail(t, 2, "run", p.config, "--set", "source.columns.weight=w"), "source.columns: has changed")

	require.NoError(t, os.WriteFile(p.path("state/source/records"), []byte(strings.ToUpper(p.read("state/source/records"))), 0o600))
	assert.Contains(t, fail(t, 1, "explain", p.config, "a"), "is damaged")
	require.NoError(t, os.RemoveAll(p.path("state/source")))
	assert.Contains(t, fail(t, 1, "run", p.config, "--until-end"), "is missing or empty")
}

func TestMistakesCanBeFixedUntilARoundIsCommitted(t *testing.T) {
	t.Parallel()
	p := newFileProject(t, inPairs)
	assert.Contains(t, fail(t, 1, "run", p.config, "--until-end"), "source.files.paths")
	p.save("a.csv", "client_id,n,w\na,1,100\n")
	p.run()
	p.save("a.csv", "client_id,n,w\na,1,1\nb,3,5\n")
	p.run("--set", "source.columns.weight=n")
	assert.Equal(t, []string{"4"}, p.means())
}

func TestAFileCountsWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	p := newFileProject(t, inPairs)
	p.save("a.csv", "client_id,w\na,1\nb,3\n")
	p.run()
	rows := "client_id,w\n" + strings.Repeat("c,100\n", 20_000)
	p.save("b.csv", rows+"d,\"unclosed\n")
	assert.Contains(t, fail(t, 1, "run", p.config, "--until-end"), "b.csv")
	// A crash would leave bytes that the manifest does not count.
	p.extend("state/source/records", "torn")
	p.extend("state/source/index", "torn")
	p.save("b.csv", "client_id,w\nc,5\nd,7\n")
	assert.Contains(t, p.run(), "Admitted 2 updates and rejected 0")
	assert.Equal(t, []string{"2", "6"}, p.means())
}

func TestStandardInputCountsOnce(t *testing.T) {
	t.Parallel()
	p := newFileProject(t, inPairs)
	args := []string{"run", p.config, "--until-end", "--set", "source.files.paths=['-']"}
	for _, input := range []string{"client_id,w\na,1\nb,3\nc,5\n", "client_id,w\na,1\nb,3\nc,5\n", "", `{"client_id": "d", "w": 7}`} {
		start(t, strings.NewReader(input), args...).succeed(t)
	}
	assert.Equal(t, []string{"2", "6"}, p.means())

	endless, _ := io.Pipe()
	waiting := start(t, endless, args...)
	waiting.stderr.await(t, "reading to the end of standard input")
	waiting.stop(t)
}

func TestARunFollowsFilesAndServesItsPage(t *testing.T) {
	t.Parallel()
	p := newFileProject(t, inPairs)
	running := start(t, strings.NewReader(""), "run", p.config, "--set", "http.listen=127.0.0.1:0")
	running.stderr.await(t, "serving the status page")
	p.save("a.csv", "client_id,w\na,1\nb,3\nc,1")
	p.awaitMeans("2")
	p.extend("a.csv", "0\nd,20\n")
	p.awaitMeans("2", "15")
	assert.NotContains(t, succeed(t, "status", p.config), notRunning)

	page := regexp.MustCompile(`http://[\d.:]+/`).FindString(running.stderr.String())
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, page+"api/client?id=c", nil)
	require.NoError(t, err)
	answer, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	assert.Contains(t, string(body), "counted in round 2")

	assert.Contains(t, succeed(t, "rollback", p.config, "--to", "1"), "Committed round 3")
	p.awaitMeans("2", "15", "2")

	p.save("edit", "client_id,w\nz,0\n")
	require.NoError(t, os.Chtimes(p.path("edit"), time.Time{}, time.Now().Add(-time.Hour)))
	require.NoError(t, os.Rename(p.path("edit"), p.path("a.csv")))
	<-running.done
	assert.Equal(t, 1, running.status)
	assert.Contains(t, running.stderr.String(), "a.csv has changed")
}

func TestCommandsReadASourceOfFilesWithoutWriting(t *testing.T) {
	t.Parallel()
	p := newFileProject(t, inPairs)
	p.save("a.csv", "client_id,weight,w\na,1,1\nb,-1,3\nb,1,5\nc,1,7\nd,1,9\nb,1,0\n")
	assert.Contains(t, succeed(t, "status", p.config), "1 file, starting with a.csv")
	assert.Contains(t, succeed(t, "explain", p.config, "b"), "No update")
	assert.Contains(t, fail(t, 1, "rollback", p.config, "--to", "0"), "never run")
	require.NoDirExists(t, p.path("state"))

	assert.Contains(t, p.run(), p.path("state/rejects.jsonl")+" says why")
	rejected := parseLines(t, p.read("state/rejects.jsonl"))
	assert.Equal(t, []string{"a.csv, row 2"}, pick(rejected, "origin"))
	assert.Equal(t, []string{"b"}, pick(rejected, "client_id"))

	before := p.footprint()
	assert.Regexp(t, `(?s)Round 3 has 1 of 2 updates.*is going`, succeed(t, "status", p.config))
	assert.Regexp(t, `(?s)rejected as .*counted in round 1.*waiting`, succeed(t, "explain", p.config, "b"))
	checked := succeed(t, "replay", p.config)
	succeed(t, "replay", p.config, "--out", p.path("trial"), "--set", "aggregate.method=max")
	assert.Equal(t, []string{"5.0", "9.0"}, column(t, p.path("trial/releases.csv"), "model/w"))
	assert.Contains(t, succeed(t, "record", p.config, p.path("all.recording")), "rounds 1 to 2")
	assert.Equal(t, checked, succeed(t, "replay", p.config, "--file", p.path("all.recording")))
	assert.Equal(t, before, p.footprint())

	for _, command := range [][]string{{"gateway", p.config}, {"worker", p.config}, {"tail", "--config", p.config, "-t", "a"}} {
		assert.Regexp(t, "source.files: .*reads files", fail(t, 2, command...))
	}
	assert.Contains(t, fail(t, 2, "check", p.config, "--set", "executor.distributed=true"), "cannot be used with source.files")
	assert.Contains(t, fail(t, 2, "produce", "--config", p.config, p.config), "reads files and no topic")
	assert.Contains(t, fail(t, 2, "check", p.config, "--set", "source.kafka.topic=a"), "cannot be used with source.files")
}

func TestFilesReleaseToATopic(t *testing.T) {
	t.Parallel()
	p := newProject(t, "rounds: {goal: 2}\nrelease: [{topic: {name: NAME.model}}]\n")
	p.save("a.csv", "client_id,w\na,1\nb,3\n")
	p.run("--set", "source.files.paths=a.csv")
	assert.Equal(t, []string{"2"}, pick(p.tail("model"), "model", "w"))
}

func TestWindowsOverFilesWithTheirOwnNames(t *testing.T) {
	t.Parallel()
	p := newFileProject(t, "rounds: {window: 1h}\nqueries: [{name: q, select: ['sum(n)']}]\nrelease: [{json: {dir: .}}]\n")
	p.save("a.jsonl", `{"device":"a","at":"2026-01-01T00:10:00Z","n":1}
{"device":"b","at":"2026-01-01T00:20:00Z","n":2}
{"device":"a","at":"2026-01-01T01:10:00Z","n":40}
`)
	flags := []string{"--set", "source.files.paths=['*.jsonl']", "--set", "source.columns.client_id=device", "--set", "source.columns.time=at"}
	p.run(flags...)
	assert.Contains(t, p.run(flags...), "Admitted 0 updates and rejected 0", "its own releases are no input")
	releases, err := filepath.Glob(p.path("release_*"))
	require.NoError(t, err)
	var sums []string
	for _, path := range releases {
		sums = slices.Concat(sums, pick(parseLines(t, p.read(filepath.Base(path))), "n_sum"))
	}
	assert.Equal(t, []string{"3", "40"}, sums)
}

func TestCheckPrintsJSON(t *testing.T) {
	t.Parallel()
	p := newFileProject(t, inPairs)
	var report config.Report
	require.NoError(t, json.Unmarshal([]byte(succeed(t, "check", p.config, "--json")), &report))
	assert.Equal(t, p.config, report.File)
	assert.Contains(t, report.Summary, config.Line{Label: "updates", Text: "values from *.csv"})
	require.Len(t, report.Warnings, 1)
	assert.Equal(t, "source.files.paths[0]", report.Warnings[0].Key)
	assert.Equal(t, p.config+":2", report.Warnings[0].Where)
	assert.NoDirExists(t, p.path("state"))
}
