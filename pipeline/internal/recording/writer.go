// Package recording is the file that holds rounds for replay with no broker: a
// zip archive of a manifest, a checkpoint, ledger entries and records.
package recording

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
)

const (
	format  = "streamer-recording"
	version = 2

	manifestName   = "manifest.json"
	checkpointName = "checkpoint"
	ledgerName     = "ledger.jsonl"

	// segmentBytes bounds what a reader loads to get one record.
	segmentBytes = 1 << 20
	// maxCompressed is the largest segment that is compressed, and so the most that a
	// few damaged bytes can expand to.
	maxCompressed = 4 << 20
)

// Manifest says what a recording holds.
type Manifest struct {
	Format     string `json:"format"`
	Version    int    `json:"version"`
	First      int64  `json:"first_round"`
	Last       int64  `json:"last_round"`
	Partitions []Part `json:"partitions"`
	// Columns serves the rounds whose entries have none.
	Columns convert.Columns `json:"columns,omitzero"`
	// Converted is that of setup.Env. It holds for all of version 1.
	Converted bool `json:"converted,omitempty"`
	// Unfinished has the event times whose rows may lie after the recorded offsets.
	Unfinished []ledger.Period `json:"unfinished,omitempty"`
	// Earlier tells of the rejections before the first round.
	Earlier Earlier `json:"earlier,omitzero"`
}

// Earlier is what a trial must know of the rounds before some selected ones.
type Earlier struct {
	// From is how far the log had been read before any selected window had a row.
	From []ledger.Cursor `json:"from,omitempty"`
	// Since lists the reasons for which rows were rejected from there on.
	Since []schemas.Reason `json:"since,omitempty"`
	// Last has the last round that rejected a row for each reason.
	Last map[schemas.Reason]Moment `json:"last,omitempty"`
}

// Moment is a round, and when it closed in Unix milliseconds.
type Moment struct {
	Round int64 `json:"round"`
	Time  int64 `json:"time"`
}

// Part is the recorded offsets of a partition.
type Part struct {
	sources.Partition
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// BrokerTime is that of a sources.Batch.
	BrokerTime bool `json:"broker_time,omitempty"`
	// Segments lists the first offset of each.
	Segments []int64 `json:"segments"`
}

func segmentName(part int, offset int64) string { return fmt.Sprintf("records/%d/%d", part, offset) }

// Writer writes a recording, one member after another.
type Writer struct {
	archive  *zip.Writer
	manifest Manifest
	pending  []any
	size     int
}

// NewWriter starts a recording. It fills in the manifest's format, version and partitions.
func NewWriter(w io.Writer, manifest Manifest) *Writer {
	manifest.Format, manifest.Version = format, version
	archive := zip.NewWriter(w)
	archive.RegisterCompressor(zip.Deflate, newModestDeflater)
	archive.RegisterCompressor(zstd.ZipMethodWinZip, zstd.ZipCompressor(zstd.WithWindowSize(maxCompressed), zstd.WithEncoderConcurrency(1)))
	return &Writer{archive: archive, manifest: manifest}
}

// Checkpoint writes the state before the first round, without compression, which trained weights defeat.
func (w *Writer) Checkpoint(tree any) error {
	member, err := w.archive.CreateHeader(&zip.FileHeader{Name: checkpointName, Method: zip.Store})
	if err != nil {
		return err
	}
	return valuecodec.Write(member, tree)
}

// Ledger opens the member that takes one entry a line.
func (w *Writer) Ledger() (io.Writer, error) { return w.archive.Create(ledgerName) }

// Answer stores one of the helper's, which a store has from a position on.
func (w *Writer) Answer(from int64, value []byte) error {
	member, err := w.archive.CreateHeader(&zip.FileHeader{Name: answerName(from), Method: zip.Store})
	if err != nil {
		return err
	}
	_, err = member.Write(value)
	return err
}

func answerName(from int64) string { return fmt.Sprint("answers/", from) }

// Partition starts the records of a partition.
func (w *Writer) Partition(partition sources.Partition, bounds sources.Bounds, brokerTime bool) error {
	err := w.flush()
	w.manifest.Partitions = append(w.manifest.Partitions, Part{Partition: partition, Start: bounds.Start, End: bounds.End, BrokerTime: brokerTime})
	return err
}

// Record adds the partition's next record.
func (w *Writer) Record(record *sources.Record) error {
	if len(w.pending) == 0 {
		part := &w.manifest.Partitions[len(w.manifest.Partitions)-1]
		part.Segments = append(part.Segments, record.Offset)
	}
	w.pending = append(w.pending, RecordTree(record))
	w.size += len(record.Key) + len(record.Value) + 64
	for _, header := range record.Headers {
		w.size += len(header.Key) + len(header.Value) + 8
	}
	if w.size >= segmentBytes {
		return w.flush()
	}
	return nil
}

// Close finishes the file.
func (w *Writer) Close() error {
	if err := w.flush(); err != nil {
		return err
	}
	member, err := w.archive.Create(manifestName)
	if err != nil {
		return err
	}
	if err := json.NewEncoder(member).Encode(w.manifest); err != nil {
		return err
	}
	return w.archive.Close()
}

func (w *Writer) flush() error {
	if len(w.pending) == 0 {
		return nil
	}
	index := len(w.manifest.Partitions) - 1
	segments, records := w.manifest.Partitions[index].Segments, w.pending
	w.pending, w.size = nil, 0
	var segment bytes.Buffer
	if err := valuecodec.Write(&segment, records); err != nil {
		return err
	}
	header := &zip.FileHeader{Name: segmentName(index, segments[len(segments)-1]), Method: zstd.ZipMethodWinZip}
	if segment.Len() > maxCompressed {
		header.Method = zip.Store
	}
	member, err := w.archive.CreateHeader(header)
	if err != nil {
		return err
	}
	_, err = segment.WriteTo(member)
	return err
}
