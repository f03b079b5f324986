package main

import (
	"encoding/binary"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	eventAvro = `{"type": "record", "name": "E", "fields": [{"name": "device", "type": "string"}, {"name": "n", "type": "long"},
		{"name": "tags", "type": {"type": "array", "items": "string"}}]}`
	eventProto = `syntax = "proto3"; message E { string device = 1; int64 n = 2; repeated string tags = 3; }`
	// These are the same event.
	avroEvent, protoEvent, eventLine = "\x02a\x0e\x02\x02x\x00", "\x0a\x01a\x10\x07\x1a\x01x", `{"device":"a","n":7,"tags":["x"]}`
)

// addToSource puts a setting into the source section.
func (p *project) addToSource(setting string) {
	p.save("streamer.yaml", strings.Replace(p.read("streamer.yaml"), "source: {", "source: {"+setting+", ", 1))
}

func (p *project) tailUpdates() []string {
	return strings.Split(strings.TrimSpace(succeed(p.t, "tail", "--config", p.config, "-t", p.name+".updates", "-e")), "\n")
}

func TestTailReadsWithTheRegistryAndDoesNotFloodIt(t *testing.T) {
	t.Parallel()
	var asked atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/schemas/ids/") {
			asked.Add(1)
		}
		answer, known := map[string]map[string]any{
			"/schemas/ids/1": {"schema": eventAvro}, "/schemas/ids/2": {"schema": eventProto, "schemaType": "PROTOBUF"},
		}[r.URL.Path]
		if !known {
			w.WriteHeader(http.StatusNotFound)
			answer = map[string]any{"error_code": 40403, "message": "Schema not found"}
		}
		assert.NoError(t, json.NewEncoder(w).Encode(answer))
	}))
	defer server.Close()
	framed := func(id uint32, data string) string {
		return string(binary.BigEndian.AppendUint32([]byte{0}, id)) + data
	}
	values := []string{framed(1, avroEvent), framed(2, "\x00"+protoEvent), "[" + eventLine + "]"}
	for id := range uint32(freeMisses + 8) {
		values = append(values, framed(100+id, avroEvent))
	}
	p := newProject(t, inPairs)
	p.send("", append(values, values[0])...)
	assert.Contains(t, p.tailUpdates()[0], "source.registry")

	p.addToSource("registry: {url: '" + server.URL + "'}")
	lines := p.tailUpdates()
	require.Len(t, lines, len(values)+1)
	for _, line := range []string{lines[0], lines[1], lines[2], lines[len(values)]} {
		assert.JSONEq(t, eventLine, line)
	}
	assert.Contains(t, lines[3], `"undecodable":"schema id 100`)
	assert.EqualValues(t, 2+freeMisses, asked.Load())
}

func TestTailReadsOnlyTheUpdatesWithTheSchemaFile(t *testing.T) {
	t.Parallel()
	for file, event := range map[string][2]string{"e.avsc": {eventAvro, avroEvent}, "e.proto": {eventProto, protoEvent}} {
		p := newProject(t, inPairs)
		p.save(file, event[0])
		p.addToSource("schema: {file: " + file + "}")
		p.send("", event[1])
		assert.JSONEq(t, eventLine, p.tailUpdates()[0])
		p.run()
		assert.Contains(t, succeed(t, "tail", "--config", p.config, "-t", p.name+".ledger", "-c", "1"), `"kind":"origin"`)
	}
}

func TestTailReadsTheTypesOfAnAvroFile(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("../../internal/format/avro/testdata/snappy.avro")
	require.NoError(t, err)
	p := newProject(t, inPairs)
	p.produce(p.write("a.avro", file))
	rows := parseLines(t, p.tailUpdates()[0]+"\n")
	assert.Equal(t, []any{"00000000-0000-0000-0000-000000000007", "2026-03-14T09:58:01.234Z", -1.125, 0.25},
		[]any{rows[0]["id"], rows[0]["at_ms"], rows[0]["price"], rows[0]["metrics/loss"]})
}
