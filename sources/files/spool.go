package files

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/sources"
)

const (
	recordsName = "records"
	indexName   = "index"
	runningName = "running"

	slotSize     = 40
	slotsPerRead = 1024
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// slot is a record's entry in the index, stored little-endian.
type slot struct {
	Position, Size int64
	// Timestamp is when it was taken, in Unix milliseconds.
	Timestamp int64
	// FirstRow counts the rows of its File before it.
	FirstRow int64
	File     uint32
	Sum      uint32
}

// spool is Arrow records end to end, and an index of them. Only as much of each
// counts as the manifest says, which also holds their version.
type spool struct{ records, index *os.File }

func openSpool(dir string, flag int) (*spool, error) {
	records, err := os.OpenFile(filepath.Join(dir, recordsName), flag, 0o666)
	if err != nil {
		return nil, err
	}
	index, err := os.OpenFile(filepath.Join(dir, indexName), flag, 0o666)
	if err != nil {
		return nil, errors.Join(err, records.Close())
	}
	return &spool{records, index}, nil
}

func (s *spool) close() error { return errors.Join(s.records.Close(), s.index.Close()) }

func (s *spool) sync() error {
	if err := s.records.Sync(); err != nil {
		return err
	}
	return s.index.Sync()
}

// cut drops whatever lies past an extent.
func (s *spool) cut(to extent) error {
	for file, size := range map[*os.File]int64{s.records: to.Bytes, s.index: to.Records * slotSize} {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if info.Size() < size {
			return s.damaged(fmt.Errorf("%s is cut short", filepath.Base(file.Name())))
		}
		if err := file.Truncate(size); err != nil {
			return err
		}
	}
	return nil
}

func (s *spool) append(end *extent, entry slot, record []byte) error {
	entry.Position, entry.Size, entry.Sum = end.Bytes, int64(len(record)), crc32.Checksum(record, castagnoli)
	encoded, err := binary.Append(nil, binary.LittleEndian, entry)
	if err != nil {
		return err
	}
	if _, err := s.records.WriteAt(record, end.Bytes); err != nil {
		return err
	}
	if _, err := s.index.WriteAt(encoded, end.Records*slotSize); err != nil {
		return err
	}
	end.Records, end.Bytes = end.Records+1, end.Bytes+entry.Size
	return nil
}

func (s *spool) slots(offset, count int64) ([]slot, error) {
	slots, encoded := make([]slot, count), make([]byte, count*slotSize)
	if _, err := s.index.ReadAt(encoded, offset*slotSize); err != nil {
		return nil, s.damaged(err)
	}
	_, err := binary.Decode(encoded, binary.LittleEndian, slots)
	return slots, err
}

func (s *spool) read(offset int64, within extent, maxBytes int) (*sources.Batch, error) {
	slots, err := s.slots(offset, min(within.Records-offset, slotsPerRead))
	if err != nil {
		return nil, err
	}
	start, size := slots[0].Position, int64(0)
	for i, entry := range slots {
		if start < 0 || entry.Position != start+size || entry.Size < 0 || entry.Size > within.Bytes-entry.Position {
			return nil, s.damaged(fmt.Errorf("the index of record %d is wrong", offset+int64(i)))
		}
		if i > 0 && size+entry.Size > int64(cmp.Or(maxBytes, 1<<20)) {
			slots = slots[:i]
			break
		}
		size += entry.Size
	}
	data := make([]byte, size)
	if _, err := s.records.ReadAt(data, start); err != nil {
		return nil, s.damaged(err)
	}
	batch := &sources.Batch{Next: offset, End: within.Records, Size: len(data)}
	for _, entry := range slots {
		value := data[:entry.Size:entry.Size]
		if crc32.Checksum(value, castagnoli) != entry.Sum {
			return nil, s.damaged(fmt.Errorf("record %d fails its checksum", batch.Next))
		}
		batch.Records = append(batch.Records, sources.Record{Offset: batch.Next, Timestamp: entry.Timestamp, Value: value})
		batch.Next, data = batch.Next+1, data[entry.Size:]
	}
	return batch, nil
}

func (s *spool) damaged(cause error) error {
	return fmt.Errorf("the copy of the files' rows in %s is damaged (%w): restore it from a backup", filepath.Dir(s.records.Name()), cause)
}

const (
	manifestName = "manifest.json"
	version      = 1
)

// extent is how much of a spool counts.
type extent struct {
	Records int64 `json:"records"`
	Bytes   int64 `json:"bytes"`
}

// manifest says what a spool holds. Replacing it is what commits new records.
type manifest struct {
	Version int `json:"version"`
	extent
	Files []file `json:"files"`
}

// file is how much of a user's file has been taken.
type file struct {
	Name string `json:"name"`
	// Size and SHA256 cover the bytes that were taken.
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	Rows   int64  `json:"rows"`
	// Modified, in Unix nanoseconds, saves reading a file that nobody touched.
	Modified int64 `json:"modified,omitempty"`
	// Piped marks input that could be read only once.
	Piped bool `json:"piped,omitempty"`
}

func readManifest(dir string) (*manifest, error) {
	path, m := filepath.Join(dir, manifestName), new(manifest)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	} else if err != nil {
		return nil, err
	}
	switch err := json.Unmarshal(data, m); {
	case m.Version > version:
		return nil, fmt.Errorf("%s has format version %d and this Streamer reads up to %d: upgrade Streamer", path, m.Version, version)
	case err != nil || m.Version < 1 || m.Records < 0 || m.Bytes < 0:
		return nil, fmt.Errorf("%s is damaged: restore it from a backup", path)
	}
	return m, nil
}

func (m *manifest) write(dir string) error {
	m.Version = version
	return atomicfile.Write(filepath.Join(dir, manifestName), func(w io.Writer) error { return json.NewEncoder(w).Encode(m) })
}

func (m *manifest) clone() *manifest {
	return &manifest{Version: m.Version, extent: m.extent, Files: slices.Clone(m.Files)}
}

func (m *manifest) byName() map[string]int {
	known := make(map[string]int, len(m.Files))
	for i, f := range m.Files {
		if !f.Piped {
			known[f.Name] = i
		}
	}
	return known
}

// Empty reports whether the spool in a folder has no rows.
func Empty(dir string) (bool, error) {
	m, err := readManifest(dir)
	return err == nil && m.Records == 0, err
}

// Forget empties a spool that is not open, unless it has rows that no file could
// give again. Call it only while no round rests on those rows.
func Forget(options Options) (forgot bool, err error) {
	m, err := readManifest(options.Dir)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(m.Files, func(f file) bool { return f.Rows > 0 && (f.Piped || options.gone(f.Name)) }) {
		return false, nil
	}
	if len(m.Files) == 0 {
		return true, nil
	}
	return true, new(manifest).write(options.Dir)
}
