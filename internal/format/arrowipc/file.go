package arrowipc

import (
	"bytes"
	"slices"
)

// An Arrow file is a mark, messages, a footer, the footer's length and the mark
// again. Only the footer is sure to hold the schema and the order of the messages:
// polars and Arrow JS write no stream between the marks.
const (
	fileMagic    = "ARROW1"
	fileHeadSize = 8
	fileTailSize = 4 + len(fileMagic)
	// blockSize is that of File.fbs's Block.
	blockSize = 24
)

var errFooter = malformed("the Arrow file's footer is damaged")

// IsFile reports whether the first bytes of an input are those of an Arrow file.
func IsFile(head []byte) bool {
	return len(head) >= len(fileMagic) && string(head[:len(fileMagic)]) == fileMagic
}

// footerStart finds the footer of a file of that size, given its last bytes.
func footerStart(tail []byte, size int) (int, error) {
	if size < fileHeadSize+fileTailSize || !bytes.HasSuffix(tail, []byte(fileMagic)) {
		return 0, malformed("the Arrow file has no footer: it is cut short, or its writer was not closed")
	}
	start := size - fileTailSize - int(le.Uint32(tail[len(tail)-fileTailSize:]))
	if start < fileHeadSize {
		return 0, errFooter
	}
	return start, nil
}

// block is where one message lies in a file.
type block struct{ start, end int }

// footer is a file's table of contents.
type footer struct {
	// schema is a framed message.
	schema []byte
	// blocks has the dictionaries, and then the batches.
	blocks  []block
	batches int
}

// readFooter takes a footer whose blocks must end before limit.
func readFooter(data []byte, limit int) (f footer, err error) {
	const schemaField, dictionariesField, batchesField = 1, 2, 3
	if len(data) > maxSchemaSize {
		return f, tooLarge("the Arrow file's footer takes more than %d bytes", maxSchemaSize)
	}
	m := &message{flatbuffer: flatbuffer{bytes: data}, kind: schemaMessage}
	m.root = m.tableVia(0)
	m.version, m.header = max(m.int16(m.root, 0, 0), metadataV4), m.table(m.root, schemaField)
	batches := m.inline(m.root, batchesField, blockSize)
	// Blocks that overlap could make a small file stand for a huge one.
	unclaimed := limit
	for entry := range slices.Chunk(slices.Concat(m.inline(m.root, dictionariesField, blockSize), batches), blockSize) {
		start, metadata, body := le.Uint64(entry), int(le.Uint32(entry[8:])), le.Uint64(entry[16:])
		size := metadata + int(min(body, maxLength))
		if size == 0 || size > unclaimed || start > uint64(limit-size) {
			return f, errFooter
		}
		unclaimed -= size
		f.blocks = append(f.blocks, block{int(start), int(start) + size})
	}
	if m.damaged || m.header.absent() {
		return f, errFooter
	}
	o := newOverlay(m)
	var framed bytes.Buffer
	err = writeMessage(&framed, o.finish(o.target(m.slot(m.root, schemaField)), 0))
	f.schema, f.batches = framed.Bytes(), len(batches)/blockSize
	return f, err
}

// messages goes through a stream or file: its schema first, and each dictionary
// before the batches that use it.
type messages struct {
	// rest is what is left of a stream.
	rest []byte
	// file is set if it is read by its footer, and blocks are those left.
	file   []byte
	blocks []block
}

func (s *messages) open(data []byte, ignoreFooter bool) error {
	if !IsFile(data) {
		s.rest = data
		return nil
	}
	end, err := footerStart(data, len(data))
	if err != nil {
		return err
	}
	s.rest = data[fileHeadSize:end]
	// Some writers pad the mark to 64 bytes.
	for len(s.rest) >= 8 && le.Uint64(s.rest) == 0 {
		s.rest = s.rest[8:]
	}
	// A stream is opened without copying its schema, and can take Reader's fast path.
	if ignoreFooter || isWholeStream(s.rest) {
		return nil
	}
	contents, err := readFooter(data[end:len(data)-fileTailSize], end)
	s.file, s.rest, s.blocks = data, contents.schema, contents.blocks
	return err
}

// isWholeStream reports whether the messages can be read in their own order.
func isWholeStream(stream []byte) bool {
	var m message
	stream, err := m.read(stream)
	if err != nil || m.kind != schemaMessage {
		return false
	}
	dictionaries := map[int]bool{}
	for sawBatch := false; m.kind != endOfStream; sawBatch = sawBatch || m.kind == batchMessage {
		if stream, err = m.read(stream); err != nil {
			return false
		}
		if m.kind == dictionaryMessage {
			id := m.int64(m.header, 0)
			if len(dictionaries) == maxBatches || (sawBatch && !dictionaries[id]) {
				return false
			}
			dictionaries[id] = true
		}
	}
	return true
}

func (s *messages) next(m *message) (err error) {
	if len(s.rest) > 0 || len(s.blocks) == 0 {
		s.rest, err = m.read(s.rest)
		return err
	}
	_, err = m.read(s.file[s.blocks[0].start:s.blocks[0].end])
	s.blocks = s.blocks[1:]
	if err == nil && m.kind == endOfStream {
		return errFooter
	}
	return err
}
