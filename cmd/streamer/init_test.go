package main

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/schemas"
)

func TestInitFromATableWithTimesGivesWindows(t *testing.T) {
	t.Parallel()
	p := &project{t: t, dir: t.TempDir()}
	data := p.write("results.csv", []byte("Fleet export\r\n\r\nDevice ID;Measured;Region;Battery Level\r\n"+
		"007;13.03.2024 09:58;eu;20,5\r\nb;14.03.2024 09:58;us;1\r\nc;14.03.2024 09:59;us;2\r\n7;13.03.2024 09:58;eu;30,5\r\n"))
	assert.Contains(t, succeed(t, "init", "--from", data, p.dir), "--until-end")
	succeed(t, "run", p.path("streamer.yaml"), "--until-end")
	results := p.path("results2.csv")
	assert.Equal(t, []string{"eu", "us"}, column(t, results, "Region"))
	assert.Equal(t, []string{"25.5", "1.5"}, column(t, results, "Battery Level_mean"))
	assert.Equal(t, []string{"2", "2"}, column(t, results, "client_id_distinct"))
}

func TestInitFromUpdatesGivesRounds(t *testing.T) {
	t.Parallel()
	p := &project{t: t, dir: t.TempDir()}
	data := p.write("updates.jsonl", []byte(`{"user": "a", "epoch": 1, "num_examples": 1, "w": [1, 2], "job_id": 5}
{"user": "b", "epoch": 1, "num_examples": 3, "w": [2, 4], "job_id": 5}
{"user": "a", "epoch": 2, "num_examples": 1, "w": [0, 1], "job_id": 5}`))
	succeed(t, "init", "--from", data, p.dir)
	assert.Contains(t, succeed(t, "run", p.path("streamer.yaml"), "--until-end"), "Committed 2 rounds")
	model, err := modelfile.Read(p.path("models/release_1.safetensors"))
	require.NoError(t, err)
	assert.Equal(t, schemas.Model{"w": schemas.NewTensor([]float64{1.75, 3.5})}, model)
}

func TestInitFromAModelStartsFromIt(t *testing.T) {
	t.Parallel()
	model := schemas.Model{"w": schemas.NewTensor([]float32{1, 2})}
	var safetensors, release bytes.Buffer
	require.NoError(t, modelfile.WriteSafetensors(&safetensors, model, nil))
	require.NoError(t, schemas.WriteRelease(&release, 3, map[string]any{"model": model}))
	for _, data := range [][]byte{safetensors.Bytes(), release.Bytes()} {
		p := &project{t: t, dir: t.TempDir()}
		succeed(t, "init", "--from", p.write("my model", data), p.dir)
		text, err := os.ReadFile(p.path("streamer.yaml"))
		require.NoError(t, err)
		assert.Contains(t, string(text), "\n  init: \"my model\"\n")
		succeed(t, "check", p.path("streamer.yaml"))
	}
}

func TestInitAsksForWhatItCannotGuess(t *testing.T) {
	t.Parallel()
	p := &project{t: t, dir: t.TempDir()}
	dates := p.write("dates.csv", []byte("device,when,x\na,03/04/2024,1\n"))
	assert.Regexp(t, `dates.csv: line 2: .*--date-order`, fail(t, exitWrongCall, "init", "--from", dates, "-"))
	assert.Contains(t, succeed(t, "init", "--from", dates, "--date-order", "dmy", "-"), "date_order: dmy")
	assert.Contains(t, fail(t, exitWrongCall, "init", "--from", p.write("xy.csv", []byte("x,y\n1,2\n")), "-"), "--client-id")
	assert.Contains(t, fail(t, exitFailure, "init", "--from", p.write("junk", []byte("hello")), "-"), "Nor is it a model")
}
