package recording

import (
	"archive/zip"
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sort"

	"github.com/klauspost/compress/zstd"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/sources"
)

// maxExpansion is far above what the manifest and the ledger compress by, and stops a zip bomb.
const maxExpansion = 200

// Reader is an open recording, and the source of its records.
type Reader struct {
	Manifest
	path    string
	archive *zip.ReadCloser
	members map[string]*zip.File
	size    uint64
}

// Open reads a recording's manifest.
func Open(path string) (*Reader, error) {
	archive, err := zip.OpenReader(path)
	if errors.As(err, new(*fs.PathError)) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%s is not a whole recording from `streamer record`: %w", path, err)
	}
	archive.RegisterDecompressor(zstd.ZipMethodWinZip, zstd.ZipDecompressor(zstd.WithDecoderMaxWindow(maxCompressed)))
	r := &Reader{path: path, archive: archive, members: map[string]*zip.File{}}
	for _, member := range archive.File {
		r.members[member.Name] = member
	}
	if info, err := os.Stat(path); err == nil {
		r.size = uint64(info.Size())
	}
	text, err := r.read(manifestName)
	switch {
	case err != nil:
	case json.Unmarshal(text, &r.Manifest) != nil || r.Format != format:
		err = fmt.Errorf("%s is not a recording from `streamer record`", path)
	case r.Version > version:
		err = fmt.Errorf("%s has format version %d and this Streamer reads up to %d: upgrade Streamer", path, r.Version, version)
	}
	if err != nil {
		return nil, errors.Join(err, archive.Close())
	}
	r.Converted = r.Converted || r.Version == 1
	return r, nil
}

// Close closes the file.
func (r *Reader) Close() error { return r.archive.Close() }

func (r *Reader) damaged(name string, cause error) error {
	return fmt.Errorf("the recording %s is damaged: %s: %w", r.path, name, cause)
}

func (r *Reader) open(name string) (*zip.File, io.ReadCloser, error) {
	member := r.members[name]
	if member == nil {
		return nil, nil, r.damaged(name, fs.ErrNotExist)
	}
	if member.UncompressedSize64 > r.limit(member) {
		return nil, nil, r.damaged(name, errors.New("it declares an impossible size"))
	}
	content, err := member.Open()
	if err != nil {
		return nil, nil, r.damaged(name, err)
	}
	return member, content, nil
}

// limit is the most that a member may hold. Package zip holds it to the size that it declares.
func (r *Reader) limit(member *zip.File) uint64 {
	switch {
	case member.Method == zip.Store:
		return r.size
	case member.Name == manifestName || member.Name == ledgerName:
		return maxExpansion * r.size
	default:
		return maxCompressed
	}
}

func (r *Reader) read(name string) ([]byte, error) {
	member, content, err := r.open(name)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	data := bytes.NewBuffer(make([]byte, 0, min(member.UncompressedSize64, max(r.size, maxCompressed))+bytes.MinRead))
	if _, err := data.ReadFrom(content); err != nil {
		return nil, r.damaged(name, err)
	}
	return data.Bytes(), nil
}

func (r *Reader) readTree(name string) (tree any, size int, err error) {
	data, err := r.read(name)
	if err != nil {
		return nil, 0, err
	}
	if tree, err = valuecodec.Read(data); err != nil {
		return nil, 0, r.damaged(name, err)
	}
	return tree, len(data), nil
}

// Checkpoint reads the state before the first round.
func (r *Reader) Checkpoint() (any, error) {
	tree, _, err := r.readTree(checkpointName)
	return tree, err
}

// Entries visits the ledger's entries.
func (r *Reader) Entries(visit func(entry []byte) error) error {
	_, content, err := r.open(ledgerName)
	if err != nil {
		return err
	}
	defer content.Close()
	lines := bufio.NewReader(content)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 {
			return nil
		} else if err != nil {
			return r.damaged(ledgerName, err)
		}
		if err := visit(line[:len(line)-1]); err != nil {
			return err
		}
	}
}

// Bounds lists the recorded offsets.
func (r *Reader) Bounds(context.Context) (map[sources.Partition]sources.Bounds, error) {
	bounds := map[sources.Partition]sources.Bounds{}
	for _, part := range r.Partitions {
		bounds[part.Partition] = sources.Bounds{Start: part.Start, End: part.End}
	}
	return bounds, nil
}

// Read gives the rest of the segment that holds an offset.
func (r *Reader) Read(_ context.Context, request sources.Request) (*sources.Batch, error) {
	index := slices.IndexFunc(r.Partitions, func(p Part) bool { return p.Partition == request.Partition })
	var part Part
	if index >= 0 {
		part = r.Partitions[index]
	}
	if index < 0 || request.Offset < part.Start || request.Offset > part.End {
		return nil, &sources.OutOfRangeError{Partition: request.Partition, Offset: request.Offset, Bounds: sources.Bounds{Start: part.Start, End: part.End}}
	}
	batch := &sources.Batch{Next: part.End, End: part.End, BrokerTime: part.BrokerTime}
	if len(part.Segments) == 0 || request.Offset == part.End {
		return batch, nil
	}
	segment := max(0, sort.Search(len(part.Segments), func(i int) bool { return part.Segments[i] > request.Offset })-1)
	if segment+1 < len(part.Segments) {
		batch.Next = part.Segments[segment+1]
	}
	if batch.Next <= request.Offset || batch.Next > part.End {
		return nil, r.damaged(manifestName, errors.New("its segments are out of order"))
	}
	name := segmentName(index, part.Segments[segment])
	tree, size, err := r.readTree(name)
	if err != nil {
		return nil, err
	}
	batch.Size = size
	records, _ := tree.([]any)
	for _, stored := range records {
		record, sound := RecordOf(stored)
		if !sound {
			return nil, r.damaged(name, errors.New("it does not hold records"))
		}
		if record.Offset >= request.Offset {
			batch.Records = append(batch.Records, record)
		}
	}
	return batch, nil
}
