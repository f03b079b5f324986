package compat

import (
	"archive/zip"
	"crypto/sha256"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	configFile   = "streamer.yaml"
	updatesTopic = "sample.updates"
)

// sample is an unpacked copy of a pipeline's folder, as samples.py stored it.
type sample struct {
	folder
	// kafka is a client of the sample's broker, or nil for a source of files.
	kafka *kgo.Client

	// Rounds is how many rounds the stored ledger has.
	Rounds int
	// Expendable has, for each partition, an offset before which the newest checkpoint needs no record.
	Expendable     []int64
	FurtherRecords []struct {
		Partition int32
		Key       string
		Value     []byte
		Headers   map[string]string
		Time      int64
	} `json:"further_records"`
	// FurtherText has what to append to each file.
	FurtherText map[string]string `json:"further_text"`
	// Outcome is what the release made of the stored and the further input.
	Outcome struct {
		Digests    []string
		CSV        string
		Releases   []string
		Rejections []string
	}
}

func unpack(t *testing.T, path string) *sample {
	archive, err := zip.OpenReader(path)
	require.NoError(t, err)
	defer archive.Close()
	s := &sample{folder: folder{t, t.TempDir()}}
	require.NoError(t, os.CopyFS(s.dir, archive))
	if s.has("secret") {
		require.NoError(t, os.Chmod(s.path("secret"), 0o600))
	}
	require.NoError(t, json.Unmarshal([]byte(s.read("sample.json")), s))
	return s
}

// open unpacks a sample and starts its broker, which later commands find by its folder.
func open(t *testing.T, path string) *sample {
	s := unpack(t, path)
	if !s.has("broker") {
		return s
	}
	address := s.start("broker", "--listen", "127.0.0.1:0", "--data", "broker").await(`(?m)^(127\S+)\n`)
	var err error
	s.kafka, err = kgo.NewClient(kgo.SeedBrokers(address), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.DisableIdempotentWrite())
	require.NoError(t, err)
	t.Cleanup(s.kafka.Close)
	return s
}

func (s *sample) has(name string) bool {
	_, err := os.Stat(s.path(name))
	return err == nil
}

func (s *sample) addFurtherInput() {
	for _, stored := range s.FurtherRecords {
		record := &kgo.Record{
			Topic: updatesTopic, Partition: stored.Partition, Timestamp: time.UnixMilli(stored.Time),
			Key: []byte(stored.Key), Value: stored.Value,
		}
		for key, value := range stored.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
		}
		require.NoError(s.t, s.kafka.ProduceSync(s.t.Context(), record).FirstErr())
	}
	for name, text := range s.FurtherText {
		if s.has(name) {
			text = s.read(name) + text
		}
		require.NoError(s.t, os.WriteFile(s.path(name), []byte(text), 0o600))
	}
}

// expireOldUpdates deletes the first round's records, so that only a checkpoint lets the pipeline go on.
func (s *sample) expireOldUpdates() {
	topic := kmsg.DeleteRecordsRequestTopic{Topic: updatesTopic}
	for partition, offset := range s.Expendable {
		topic.Partitions = append(topic.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: int32(partition), Offset: offset})
	}
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(s.t.Context(), s.kafka)
	require.NoError(s.t, err)
	require.NotEmpty(s.t, response.Topics[0].Partitions)
	for _, partition := range response.Topics[0].Partitions {
		require.Zero(s.t, partition.ErrorCode)
	}
}

func (s *sample) deleteStateTopic() {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames = []string{"sample.state"}
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &request.TopicNames[0]}}
	response, err := request.RequestWith(s.t.Context(), s.kafka)
	require.NoError(s.t, err)
	require.Zero(s.t, response.Topics[0].ErrorCode)
}

func (s *sample) deleteCheckpointFiles() {
	deleted := 0
	for round := range s.Rounds + 1 {
		if os.Remove(s.path(fmt.Sprint("state/program_state_", round))) == nil {
			deleted++
		}
	}
	require.NotZero(s.t, deleted)
}

// replay gives the digests of rounds that it has computed again and found to match the ledger.
func (s *sample) replay(flags ...string) []string {
	s.t.Helper()
	out := s.t.TempDir()
	var summary struct{ Outcome string }
	output := s.streamer(append([]string{"replay", configFile, "--json", "--out", out}, flags...)...)
	require.NoError(s.t, json.Unmarshal([]byte(output), &summary))
	require.Equal(s.t, "matches", summary.Outcome)

	table, err := os.ReadFile(filepath.Join(out, "rounds.csv"))
	require.NoError(s.t, err)
	rows, err := csv.NewReader(strings.NewReader(string(table))).ReadAll()
	require.NoError(s.t, err)
	column := slices.Index(rows[0], "digest")
	var digests []string
	for _, row := range rows[1:] {
		digests = append(digests, row[column])
	}
	return digests
}

func (s *sample) tail(topic string) string {
	return s.streamer("tail", "--config", configFile, "--exit", "--topic", topic)
}

// releases gives a hash of each release on the topic. A release may be repeated.
func (s *sample) releases() []string {
	var hashes []string
	for line := range strings.Lines(s.tail("sample.model")) {
		hashes = append(hashes, fmt.Sprintf("%x", sha256.Sum256([]byte(strings.TrimSuffix(line, "\n")))))
	}
	return distinct(hashes)
}

// rejections gives the reason and position of each rejection. A rejection may be repeated.
func (s *sample) rejections() []string {
	var lines string
	if s.kafka != nil {
		lines = s.tail("sample.rejects")
	} else {
		lines = s.read("state/rejects.jsonl")
	}
	var rejections []string
	for line := range strings.Lines(lines) {
		var r struct {
			Reason                 string
			Partition, Offset, Row int
		}
		require.NoError(s.t, json.Unmarshal([]byte(line), &r))
		rejections = append(rejections, fmt.Sprintf("%s %d/%d/%d", r.Reason, r.Partition, r.Offset, r.Row))
	}
	return distinct(rejections)
}

func distinct(items []string) []string {
	slices.Sort(items)
	return slices.Compact(items)
}
