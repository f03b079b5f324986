package main

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources/files"
)

func TestAnEmptyListIsNoVariable(t *testing.T) {
	t.Parallel()
	const updates = `{"client_id": "a", "w": 1, "tags": []} {"client_id": "b", "w": 3, "tags": ["x"]}`
	p := newFileProject(t, inPairs)
	p.save("1.csv", updates)
	p.run()
	assert.Equal(t, []string{"2"}, p.means())
	assert.NotContains(t, p.read("out.csv"), "tags")

	// It still stands for a variable of the model that has no elements.
	for _, settings := range []string{inPairs, strings.NewReplacer("releases.csv", "out.csv", "state: {dir: state}", "").Replace(privateTraining)} {
		p = newFileProject(t, settings)
		p.save("noise.secret", hexSecret)
		var model bytes.Buffer
		require.NoError(t, schemas.WriteRelease(&model, 0, map[string]any{"model": schemas.Model{"w": schemas.Scalar(0.0), "tags": schemas.NewTensor([]float32{})}}))
		p.save("1.csv", strings.Replace(updates, `["x"]`, "[]", 1))
		p.run("--set", "model.init="+p.write("model.arrow", model.Bytes()))
		assert.Len(t, p.means(), 1)
	}
}

const countRows = `rounds: {window: 1h}
queries: [{name: q, select: [count], where: "client_id = 'a'", min_clients: 1}]
release: [{csv: {path: out.csv}}]
`

// scatteredUpload has a row of one upload in each of three records, with another device's rows between them.
func scatteredUpload(header, row string) string {
	own := fmt.Sprintf(row, "a", "")
	other := fmt.Sprintf(row, "z", strings.Repeat("x", 600<<10))
	return header + own + other + own + other + own
}

var scatteredUploads = map[string]string{
	"CSV":  scatteredUpload("client_id,update_id,time,note\n", "%s,u,2024-05-01,%s\n"),
	"JSON": scatteredUpload("", `{"client_id": %q, "update_id": "u", "time": "2024-05-01", "note": %q}`+"\n"),
}

func TestAnUploadCountsWhereverItsRowsLieInAFile(t *testing.T) {
	t.Parallel()
	for format, content := range scatteredUploads {
		p := newFileProject(t, countRows)
		p.save("1.csv", content)
		p.save("2.csv", content)
		// This reads the files, and closes no window.
		first := start(t, strings.NewReader(""), "run", p.config, "--set", "rounds.idle=1h")
		require.Eventually(t, func() bool {
			manifest, _ := os.ReadFile(p.path("state/source/manifest.json"))
			return bytes.Contains(manifest, []byte("2.csv"))
		}, hangTimeout, 10*time.Millisecond)
		first.stop(t)
		p.extend("1.csv", content[strings.LastIndex(content[:len(content)-1], "\n")+1:])
		p.run()
		assert.Equal(t, []string{"4"}, column(t, p.path("out.csv"), "count"), format)
		succeed(t, "replay", p.config, "--out", p.path("again"))
		assert.Equal(t, []string{"4"}, column(t, p.path("again/releases.csv"), "count"), format)
	}
}

func TestWorkersCountEachRecordOfAFileOnce(t *testing.T) {
	t.Parallel()
	p := newProject(t, countRows+"executor: {distributed: true}\n")
	for range 2 {
		require.NoError(t, files.Options{}.Convert(strings.NewReader(scatteredUploads["JSON"]), "a.jsonl", func(record []byte) error {
			p.send("", string(record), string(record))
			return nil
		}))
	}
	worker := start(t, strings.NewReader(""), "worker", p.config)
	p.run()
	worker.stop(t)
	assert.Equal(t, []string{"3"}, column(t, p.path("out.csv"), "count"))
}

func TestExplainKnowsWhatLiesBeforeTheStart(t *testing.T) {
	t.Parallel()
	p := newProject(t, inPairs)
	p.send("a", `{"w": 1}`)
	p.run("--set", "source.start=latest")
	p.send("a", `{"w": 2}`)
	assert.Regexp(t, `(?s)rejected as before_start.*waiting`, succeed(t, "explain", p.config, "a"))
	p.run()
	assert.NotContains(t, succeed(t, "explain", p.config, "a"), "before_start")
}
