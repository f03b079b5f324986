package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/arrowjson"
	"github.com/fedstreamer/streamer/internal/format/avro"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/jsonrows"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/schemas"
)

// located is a line that says where its value lies.
type located struct {
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Timestamp int64  `json:"timestamp"`
	Key       string `json:"key,omitempty"`
	// KeyHex stands in for a key that is not UTF-8.
	KeyHex      string          `json:"key_hex,omitempty"`
	Bytes       int             `json:"bytes"`
	Value       json.RawMessage `json:"value,omitempty"`
	Tombstone   bool            `json:"tombstone,omitempty"`
	Undecodable string          `json:"undecodable,omitempty"`
}

// jsonLines emits a value's lines, or one that says why it cannot be read. Its
// only errors are emit's.
func (t *tailer) jsonLines(ctx context.Context, partition int32, value kafka.Value, emit func(line []byte) error) error {
	where := located{Partition: partition, Offset: value.Offset, Timestamp: value.Timestamp, Key: string(value.Key), Bytes: len(value.Data)}
	if !utf8.Valid(value.Key) {
		where.Key, where.KeyHex = "", hex.EncodeToString(value.Key)
	}
	if value.Data == nil && value.Fault == nil {
		where.Tombstone = true
		return emit(where.line())
	}
	var emitErr error
	fault := t.decodeValue(ctx, value, func(line []byte) error {
		if t.withPosition {
			where.Value = line
			line, emitErr = json.Marshal(where)
		}
		if emitErr == nil {
			emitErr = emit(line)
		}
		return emitErr
	})
	if emitErr != nil || fault == nil {
		return emitErr
	}
	where.Value, where.Undecodable = nil, fault.Error()
	return emit(where.line())
}

// line is for a record with no Value to show.
func (l located) line() []byte {
	// A struct of numbers and strings always encodes.
	line, _ := json.Marshal(l)
	return line
}

// decodeValue tells formats apart by content, so a topic may have any name.
func (t *tailer) decodeValue(ctx context.Context, value kafka.Value, visit func(object []byte) error) error {
	if value.Fault != nil {
		return value.Fault
	}
	rows := &cell.Rows{KeepsItems: true}
	printRows := func(err error) error {
		if err != nil || rows.Err() != nil {
			return cmp.Or(rows.Err(), err)
		}
		return arrowjson.Cells(rows, visit)
	}
	if claimed, err := t.schemas.decode(ctx, value.Data, rows); claimed {
		return printRows(err)
	}
	var compact bytes.Buffer
	if bytes.HasPrefix(bytes.TrimSpace(value.Data), []byte("{")) && utf8.Valid(value.Data) && json.Compact(&compact, value.Data) == nil {
		return visit(compact.Bytes())
	}
	if state, err := valuecodec.Read(value.Data); err == nil {
		summary, err := json.Marshal(summarizeState(value, state))
		if err != nil {
			return err
		}
		return visit(summary)
	}
	_, events := reading.CutStamp(value.Data)
	for _, decoder := range []cell.Decoder{avro.Containers{}.NewDecoder(), jsonrows.Decoder{}} {
		if !arrowipc.Starts(value.Data) && decoder.Claims(events) {
			return printRows(decoder.Decode(events, rows))
		}
	}
	return arrowjson.Rows(value.Data, visit)
}

// A summary of state lists this many leaves, and text up to this length.
const (
	summaryLeaves = 200
	summaryText   = 200
)

func summarizeState(value kafka.Value, state any) any {
	leaves := schemas.Flatten(state)
	shown := map[string]any{}
	for _, leaf := range leaves[:min(len(leaves), summaryLeaves)] {
		shown[leaf.Path.String()] = summarizeLeaf(leaf.Value)
	}
	return struct {
		Version string         `json:"version"`
		Bytes   int            `json:"bytes"`
		Leaves  int            `json:"leaves"`
		State   map[string]any `json:"state"`
	}{string(value.Key), len(value.Data), len(leaves), shown}
}

func summarizeLeaf(leaf any) any {
	switch leaf := leaf.(type) {
	case schemas.Tensor:
		return fmt.Sprintf("%s%v", leaf.DType, leaf.Shape)
	case []byte:
		return plural.Count(len(leaf), "byte")
	case string:
		if len(leaf) > summaryText {
			return plural.Count(len(leaf), "byte") + " of text"
		}
	case float32:
		return summarizeLeaf(float64(leaf))
	case float64:
		if math.IsNaN(leaf) || math.IsInf(leaf, 0) {
			return nil
		}
	}
	return leaf
}
