package main

import (
	"bytes"
	"os"
	"testing"
	"time"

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
	rows := succeed(t, "tail", "--config", p.path("streamer.yaml"), "-t", "results.results", "-e")
	assert.Equal(t, []string{"eu", "us"}, pick(parseLines(t, rows), "Region"))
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

func TestInitFromAnAdapterAveragesProductsAndReleasesFolders(t *testing.T) {
	t.Parallel()
	var weights bytes.Buffer
	factors := schemas.Model{"q.lora_A.weight": schemas.Zeros(schemas.Float32, 2, 3), "q.lora_B.weight": schemas.Zeros(schemas.Float32, 3, 2)}
	require.NoError(t, modelfile.WriteSafetensors(&weights, factors, nil))
	p, adapter := &project{t: t, dir: t.TempDir()}, &project{t: t, dir: t.TempDir()}
	adapter.write("adapter_model.safetensors", weights.Bytes())
	adapter.write("adapter_config.json", []byte(`{"peft_type": "LORA", "r": 2, "lora_alpha": 2}`))
	succeed(t, "init", "--from", adapter.dir, p.dir)
	text, err := os.ReadFile(p.path("streamer.yaml"))
	require.NoError(t, err)
	assert.Regexp(t, `(?s)\n  lora: product.*huggingface: \{dir: models\}`, string(text))
	succeed(t, "check", p.path("streamer.yaml"))

	adapter.write("adapter_config.json", []byte(`{"peft_type": "LORA", "r": 4, "lora_alpha": 2}`))
	assert.Contains(t, fail(t, 2, "check", p.path("streamer.yaml")), "rank")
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

func TestInitFromATableWithNoTimesOrRoundsQueriesAllOfIt(t *testing.T) {
	t.Parallel()
	for name, content := range map[string]string{
		"no ids":            "kind,coast,mass\ngull,north,1\ngull,south,NA\ngull,south,3\ntern,north,8\n",
		"ids that repeat":   "device,kind,mass\n1,gull,1\n1,gull,3\n1,gull,\n2,tern,8\n",
		"steps that repeat": "device,step,kind,mass\n1,1,gull,1\n1,1,gull,3\n1,1,gull,\n2,1,tern,8\n",
	} {
		p := &project{t: t, dir: t.TempDir()}
		succeed(t, "init", "--from", p.write("birds.csv", []byte(content)), p.dir)
		assert.Contains(t, succeed(t, "run", p.path("streamer.yaml"), "--until-end"), "rejected 0", name)
		assert.Equal(t, []string{"gull", "tern"}, column(t, p.path("results.csv"), "kind"), name)
		assert.Equal(t, []string{"3", "1"}, column(t, p.path("results.csv"), "count"), name)
		assert.Equal(t, []string{"2.0", "8.0"}, column(t, p.path("results.csv"), "mass_mean"), name)
	}
}

func TestInitPrefersATimestampToADate(t *testing.T) {
	t.Parallel()
	p := &project{t: t, dir: t.TempDir()}
	at := time.Date(2024, 4, 3, 9, 58, 0, 0, time.UTC)
	var typed bytes.Buffer
	require.NoError(t, schemas.Table{Columns: []schemas.TableColumn{
		{Name: "device", Type: schemas.TextCell, Values: []any{"a"}},
		{Name: "date", Type: schemas.TextCell, Values: []any{"03/04/2024"}},
		{Name: "seen", Type: schemas.TimeCell, Values: []any{at}},
	}}.WriteArrow(&typed))
	for _, path := range []string{p.write("a.arrow", typed.Bytes()), p.write("a.csv", []byte("device,date,seen\na,03/04/2024,2024-04-03 09:58\n"))} {
		assert.Contains(t, succeed(t, "init", "--from", path, "-"), "time: seen\n")
	}
}

func TestInitSaysWhyAFileWouldGiveNothing(t *testing.T) {
	t.Parallel()
	p := &project{t: t, dir: t.TempDir()}
	for content, want := range map[string]string{
		"user,round,w\na,1,[1]\na,1,[2]\n":                   `client "a" has several rows in round 1`,
		"user,round,w\na,1,[1]\na,5,[2]\n":                   "no row is for round 2",
		"user,round,w\na,0,[1]\na,1,[2]\n":                   "starts at 0",
		"user,w\na,[1]\na,[2]\nb,[3]\na,[4]\n":               `add a column "round"`,
		"user,w/sparse_indices,w/sparse_values\na,[1],[2]\n": "give --from the model's file",
		"user,time,x\na,2999-01-01 10:00,1\n":                "have not come yet",
		"user,time,x\na,1700000000,1\nb,,1\nc,,1\nd,,1":      "no readable time in most rows",
	} {
		assert.Contains(t, fail(t, exitFailure, "init", "--from", p.write("a.csv", []byte(content)), "-"), want)
	}
}

func TestInitTakesCodesAndListsOfTextForNoNumbers(t *testing.T) {
	t.Parallel()
	p := &project{t: t, dir: t.TempDir()}
	codes := succeed(t, "init", "--from", p.write("a.csv", []byte("user,time,zip\na,1700000000,02134\nb,1700000000,90210\nc,1700000000,90210\n")), "-")
	assert.Contains(t, codes, "select: [count, distinct(client_id)]\n    group_by: [zip]\n")
	tags := `{"user":"a","time":1700000000,"tags":[]}{"user":"b","time":1700000000,"tags":[]}{"user":"c","time":1700000000,"tags":["x"]}`
	assert.Contains(t, succeed(t, "init", "--from", p.write("a.json", []byte(tags)), "-"), "mode: window")
}

func TestInitQuotesAnyName(t *testing.T) {
	t.Parallel()
	p := &project{t: t, dir: t.TempDir()}
	data := p.write("a: [b].csv", []byte("device,time,null,\"a, #b: ${C}\"\na,1700000000,x,1\nb,1700000000,x,3\n"))
	succeed(t, "init", "--from", data, p.dir)
	succeed(t, "run", p.path("streamer.yaml"), "--until-end")
	assert.Equal(t, []string{"x"}, column(t, p.path("results.csv"), "null"))
	assert.Equal(t, []string{"2.0"}, column(t, p.path("results.csv"), "a, #b: ${C}_mean"))
}
