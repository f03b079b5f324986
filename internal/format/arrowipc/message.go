package arrowipc

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// Message kinds, as in Arrow's Message.fbs.
const (
	endOfStream = iota
	schemaMessage
	dictionaryMessage
	batchMessage
	tensorMessage
	sparseTensorMessage
)

const (
	continuation = 0xFFFFFFFF
	metadataV4   = 3
	metadataV5   = 4
)

// Starts reports whether the first bytes of an input are those of Arrow IPC.
func Starts(head []byte) bool {
	if IsFile(head) || bytes.HasPrefix(head, []byte("\xff\xff\xff\xff")) {
		return true
	}
	// Legacy framing has no mark: a padded length, then a small offset.
	return len(head) >= 8 && le.Uint32(head)%4 == 0 && le.Uint32(head) < maxSchemaSize &&
		le.Uint32(head[4:])%4 == 0 && le.Uint32(head[4:]) > 0 && le.Uint32(head[4:]) <= 32
}

var errMetadata = malformed("an Arrow message's metadata is damaged")

type message struct {
	flatbuffer
	kind, version int
	root, header  table
	body          []byte
}

// read takes one message, in current or legacy framing, off the stream.
func (m *message) read(stream []byte) (rest []byte, err error) {
	m.kind = endOfStream
	if len(stream) == 0 {
		return nil, nil
	}
	if len(stream) >= 4 && le.Uint32(stream) == continuation {
		stream = stream[4:]
	}
	if len(stream) < 4 {
		return nil, malformed("the Arrow stream is cut short inside a message's length")
	}
	size := int(le.Uint32(stream))
	stream = stream[4:]
	if size == 0 {
		return stream, nil
	}
	if size > len(stream) {
		return nil, malformed("the Arrow stream is cut short: a message declares %d bytes of metadata and %d remain", size, len(stream))
	}
	m.flatbuffer, stream = flatbuffer{bytes: stream[:size]}, stream[size:]
	m.root = m.tableVia(0)
	m.version, m.kind, m.header = m.int16(m.root, 0, 0), m.uint8(m.root, 1), m.table(m.root, 2)
	size = m.int64(m.root, 3)
	switch {
	case m.damaged || m.header.absent() || m.kind == endOfStream || m.kind > sparseTensorMessage || size < 0:
		return nil, errMetadata
	case m.version != metadataV4 && m.version != metadataV5:
		return nil, malformed("Arrow metadata version V%d is not supported; write V4 or V5", m.version+1)
	case size > len(stream):
		return nil, malformed("the Arrow stream is cut short: a message declares a body of %d bytes and %d remain", size, len(stream))
	}
	m.body = stream[:size]
	return stream[size:], nil
}

var foreignFormats = []struct{ magic, name string }{
	{"PAR1", "a Parquet file"},
	{"FEA1", "a Feather version 1 file"},
	{"\x93NUMPY", "a NumPy .npy file"},
	{"PK\x03\x04", "a zip archive, such as .npz or torch.save writes"},
	{"\x1f\x8b\x08", "gzip data"},
	{"\x28\xb5\x2f\xfd", "zstd data (compress with IpcWriteOptions instead)"},
	{"\x04\x22\x4d\x18", "lz4 data (compress with IpcWriteOptions instead)"},
	{"\x89HDF", "an HDF5 file"},
	{"Obj\x01", "an Avro file"},
	{"\x80\x04\x95", "a Python pickle"},
	{"\x80\x05\x95", "a Python pickle"},
	{"/////", "base64 text (send the bytes themselves)"},
	{"QVJST1cx", "base64 text (send the bytes themselves)"},
	{"\xff\xfe", "UTF-16 text"},
}

// explainStart improves the error of an input whose first message is unreadable.
func explainStart(data []byte, err error) error {
	if bytes.HasPrefix(data, []byte("\xff\xff\xff\xff")) || IsFile(data) {
		return err
	}
	if format := guessFormat(data); format != "" {
		return malformed("not an Arrow IPC stream or file: it looks like %s", format)
	}
	return malformed("not an Arrow IPC stream or file, or one whose start is damaged")
}

func guessFormat(data []byte) string {
	for _, format := range foreignFormats {
		if bytes.HasPrefix(data, []byte(format.magic)) {
			return format.name
		}
	}
	start := data[:min(len(data), 64)]
	if len(start) > 9 && le.Uint32(start[4:]) == 0 && string(start[8:10]) == `{"` {
		return "a safetensors file"
	}
	start = bytes.TrimSpace(bytes.TrimPrefix(start, []byte("\xef\xbb\xbf")))
	for rest := start; utf8.FullRune(rest); {
		r, size := utf8.DecodeRune(rest)
		if r == utf8.RuneError || (unicode.IsControl(r) && !unicode.IsSpace(r)) {
			return ""
		}
		rest = rest[size:]
	}
	if len(start) > 0 && (start[0] == '{' || start[0] == '[') {
		return "JSON"
	}
	return "plain text"
}
