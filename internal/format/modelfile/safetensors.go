package modelfile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/fedstreamer/streamer/schemas"
)

// ErrUnwritable is a model that the safetensors format cannot hold.
var ErrUnwritable = errors.New("not possible in a safetensors file")

const metadataKey = "__metadata__"

var safetensorsTypes = map[schemas.DType]string{
	schemas.Float16: "F16", schemas.BFloat16: "BF16", schemas.Float32: "F32", schemas.Float64: "F64",
	schemas.Int8: "I8", schemas.Int16: "I16", schemas.Int32: "I32", schemas.Int64: "I64",
	schemas.Uint8: "U8", schemas.Uint16: "U16", schemas.Uint32: "U32", schemas.Uint64: "U64",
}

// headerEntry describes one tensor.
type headerEntry struct {
	DType   string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`

	name  string
	dtype schemas.DType
}

// WriteSafetensors gives the same bytes for the same model, and copies no
// tensor. Metadata may be nil.
func WriteSafetensors(w io.Writer, model schemas.Model, metadata map[string]string) error {
	// With the widest types first, every tensor is aligned for those who map the file.
	names := slices.SortedFunc(maps.Keys(model), func(a, b string) int {
		return cmp.Or(model[b].DType.Size()-model[a].DType.Size(), cmp.Compare(a, b))
	})
	entries := make(map[string]any, len(model)+1)
	if len(metadata) > 0 {
		entries[metadataKey] = metadata
	}
	var offset int64
	for _, name := range names {
		tensor := model[name]
		if name == metadataKey || !utf8.ValidString(name) {
			return fmt.Errorf("the name %q is %w", name, ErrUnwritable)
		}
		if err := tensor.Check(); err != nil {
			return fmt.Errorf("%q is %w: %w", name, ErrUnwritable, err)
		}
		end := offset + int64(len(tensor.Data))
		entries[name] = headerEntry{DType: safetensorsTypes[tensor.DType], Shape: append([]int{}, tensor.Shape...), Offsets: [2]int64{offset, end}}
		offset = end
	}
	header, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	header = append(header, bytes.Repeat([]byte(" "), -len(header)&7)...)
	if len(header) > maxHeaderBytes {
		return fmt.Errorf("a header of %d bytes is %w", len(header), ErrUnwritable)
	}
	if _, err := w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)); err != nil {
		return err
	}
	for _, name := range names {
		if _, err := w.Write(model[name].Data); err != nil {
			return err
		}
	}
	return nil
}

func readSafetensors(file *io.SectionReader) (schemas.Model, error) {
	var length uint64
	if err := binary.Read(file, binary.LittleEndian, &length); err != nil {
		return nil, err
	}
	if length > maxHeaderBytes {
		return nil, fmt.Errorf("the safetensors header declares %d bytes, over the limit of %d", length, maxHeaderBytes)
	}
	dataSize := file.Size() - 8 - int64(length)
	if dataSize < 0 {
		return nil, fmt.Errorf("the file is cut short: its safetensors header declares %d bytes, and only %d follow", length, file.Size()-8)
	}
	entries, err := readHeader(io.NewSectionReader(file, 8, int64(length)))
	if err != nil {
		return nil, fmt.Errorf("safetensors header: %w", err)
	}
	slices.SortFunc(entries, func(a, b headerEntry) int { return slices.Compare(a.Offsets[:], b.Offsets[:]) })
	var end int64
	for _, entry := range entries {
		if entry.Offsets[0] != end {
			return nil, fmt.Errorf("safetensors header: %q starts at byte %d, but the data before it ends at %d", entry.name, entry.Offsets[0], end)
		}
		end = entry.Offsets[1]
	}
	if end != dataSize {
		return nil, fmt.Errorf("the file is cut short or damaged: its safetensors header declares %d bytes of data, and %d follow", end, dataSize)
	}
	data := allocate(dataSize)
	if _, err := io.ReadFull(io.NewSectionReader(file, 8+int64(length), dataSize), data); err != nil {
		return nil, err
	}
	model := make(schemas.Model, len(entries))
	for _, entry := range entries {
		if _, taken := model[entry.name]; taken {
			return nil, fmt.Errorf("safetensors header: two tensors are named %q", entry.name)
		}
		model[entry.name] = schemas.Tensor{
			DType: entry.dtype, Shape: append([]int(nil), entry.Shape...),
			Data: slices.Clip(data[entry.Offsets[0]:entry.Offsets[1]]),
		}
	}
	return model, nil
}

// readHeader goes member by member, since a map would hide a repeated name.
func readHeader(header io.Reader) ([]headerEntry, error) {
	decoder := json.NewDecoder(header)
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	var entries []headerEntry
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		name, _ := token.(string)
		if name == metadataKey {
			if err := decoder.Decode(new(json.RawMessage)); err != nil {
				return nil, err
			}
			continue
		}
		entry := headerEntry{name: name}
		if err = decoder.Decode(&entry); err == nil {
			err = entry.resolve()
		}
		if err != nil {
			return nil, fmt.Errorf("%.200q: %w", name, err)
		}
		entries = append(entries, entry)
	}
	if _, err := decoder.Token(); err != nil {
		return nil, fmt.Errorf("its JSON does not end: %w", err)
	}
	return entries, nil
}

// resolve finds the entry's type and checks its size.
func (e *headerEntry) resolve() error {
	for dtype, name := range safetensorsTypes {
		if name == e.DType {
			e.dtype = dtype
		}
	}
	if e.DType == "BOOL" {
		e.dtype = schemas.Uint8 // as in an update
	}
	if !e.dtype.Valid() {
		return fmt.Errorf("type %.20q is not supported; convert it to an integer or a float of 16 bits or more", e.DType)
	}
	size, err := byteSize(e.dtype, e.Shape)
	if err != nil {
		return err
	}
	if start, end := e.Offsets[0], e.Offsets[1]; start < 0 || end < start || end-start != size {
		return fmt.Errorf("%s%v needs %d bytes, but its offsets are %v", e.dtype, e.Shape, size, e.Offsets)
	}
	return nil
}
