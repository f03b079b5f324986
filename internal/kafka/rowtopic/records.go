package rowtopic

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/fedstreamer/streamer/internal/format/rowrecord"
	"github.com/fedstreamer/streamer/internal/kafka"
)

const roundHeader, spreadHeader, spreadFormat = "streamer-round", "streamer-partitions", "%d/%d"

// Release is the rows of one window.
type Release struct {
	Round  int64
	Window rowrecord.Window
	// Amends says that the topic may hold other rows of the window.
	Amends       bool
	Keys, Values [][]byte
}

// spread says that a round has records in so many of the partitions that its keys are hashed to.
// An amendment keeps the second number, so a key stays in its partition when the topic has gained some.
type spread struct{ used, of int }

// messages gives each partition's rows, and then a tombstone for each earlier key that has none.
func (r Release) messages(earlier map[string]bool, partitions int, timestamp int64) [][]kafka.Message {
	messages, used := make([][]kafka.Message, partitions), 0
	// The messages share these, and the second is complete once they all have their places.
	headers := []kafka.Header{{Key: []byte(roundHeader), Value: strconv.AppendInt(nil, r.Round, 10)}, {Key: []byte(spreadHeader)}}
	add := func(key, value []byte) {
		at := kafka.JavaPartitionFor(key, partitions)
		if messages[at] == nil {
			used++
		}
		messages[at] = append(messages[at], kafka.Message{Key: key, Value: value, Headers: headers, Timestamp: timestamp})
	}
	gone := maps.Clone(earlier)
	for i, key := range r.Keys {
		add(key, r.Values[i])
		delete(gone, string(key))
	}
	for _, key := range slices.Sorted(maps.Keys(gone)) {
		add([]byte(key), nil)
	}
	headers[1].Value = fmt.Appendf(nil, spreadFormat, used, partitions)
	return messages
}

// roundOf reports false for a record that no Writer made.
func roundOf(value kafka.Value) (round int64, ours bool) {
	round, err := strconv.ParseInt(header(value, roundHeader), 10, 64)
	return round, err == nil
}

// spreadOf takes the number of partitions that the topic has now.
func spreadOf(value kafka.Value, partitions int) (s spread) {
	if _, err := fmt.Sscanf(header(value, spreadHeader), spreadFormat, &s.used, &s.of); err != nil || s.of < 1 || s.of > partitions {
		return spread{of: partitions}
	}
	return s
}

func header(value kafka.Value, name string) string {
	for _, h := range value.Headers {
		if string(h.Key) == name {
			return string(h.Value)
		}
	}
	return ""
}

func isWholeRelease(value kafka.Value) bool {
	_, err := strconv.ParseInt(string(value.Key), 10, 64)
	return err == nil && slices.ContainsFunc(value.Headers, func(h kafka.Header) bool { return bytes.HasPrefix(h.Key, []byte("streamer-")) })
}
