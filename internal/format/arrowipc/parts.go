package arrowipc

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

// EachPart cuts a stream between its batches, into streams that each hold about
// size bytes of them. One that needs no cut is visited as it is. Parts are unchecked.
// A part is valid until the visitor returns. A large one lies in a spool.Pager.
func EachPart(stream io.Reader, size int, visit func(part []byte) error) error {
	s := splitter{size: size, visit: visit}
	defer s.memory.Reset()
	for {
		kind, err := s.add(stream)
		if err != nil {
			return err
		}
		if kind == endOfStream {
			break
		}
	}
	// Open refuses what follows the end, and a little of it is enough for that.
	rest, err := io.ReadAll(io.LimitReader(stream, 64<<10))
	if err != nil {
		return err
	}
	s.pieces = append(s.pieces, rest)
	return s.finish(len(rest) > 0)
}

// EachFilePart is EachPart for an Arrow file, which it reads by its footer.
func EachFilePart(file *io.SectionReader, size int, visit func(part []byte) error) error {
	if file.Size() <= int64(size) {
		return visitAll(file, int(file.Size()), visit)
	}
	contents, err := loadFooter(file)
	if err != nil {
		return err
	}
	if contents.batches <= 1 {
		return visitAll(file, int(file.Size()), visit)
	}
	s := splitter{size: size, visit: visit}
	defer s.memory.Reset()
	if _, err := s.add(bytes.NewReader(contents.schema)); err != nil {
		return err
	}
	input := bufio.NewReader(nil)
	for _, b := range contents.blocks {
		input.Reset(io.NewSectionReader(file, int64(b.start), int64(b.end-b.start)))
		kind, err := s.add(input)
		if err != nil {
			return err
		}
		if kind == endOfStream {
			return errFooter
		}
	}
	return s.finish(false)
}

func loadFooter(file *io.SectionReader) (footer, error) {
	size := int(file.Size())
	tail, err := readRange(file, max(size-fileTailSize, 0), size)
	if err != nil {
		return footer{}, err
	}
	start, err := footerStart(tail, size)
	if err != nil {
		return footer{}, err
	}
	// One byte past the limit is enough for readFooter to refuse.
	data, err := readRange(file, start, min(size-fileTailSize, start+maxSchemaSize+1))
	if err != nil {
		return footer{}, err
	}
	return readFooter(data, start)
}

func readRange(file io.ReaderAt, start, end int) ([]byte, error) {
	data := make([]byte, end-start)
	_, err := io.ReadFull(io.NewSectionReader(file, int64(start), int64(len(data))), data)
	return data, err
}

// splitter gathers messages into parts.
type splitter struct {
	size  int
	visit func(part []byte) error

	// pieces make up the next part, and batches counts the bytes of those among them.
	pieces  [][]byte
	batches int
	cut     bool
	// context is the schema and the dictionaries in force.
	context []contextMessage
	// contextSize counts its bytes, and memory holds those for which the heap had no room.
	contextSize int
	memory      spool.Pager
}

type contextMessage struct {
	kind, id int
	framed   []byte
}

// add takes one message from input.
func (s *splitter) add(input io.Reader) (kind int, err error) {
	var framed bytes.Buffer
	m, bodySize, err := readMetadata(&framed, input)
	if err != nil {
		return 0, err
	}
	if m.kind == batchMessage {
		return m.kind, s.addBatch(framed.Bytes(), input, bodySize)
	}
	memory := new(spool.Pager)
	if s.contextSize+framed.Len()+bodySize > spool.HeapLimit {
		memory = &s.memory
	}
	whole, err := load(memory, io.MultiReader(bytes.NewReader(framed.Bytes()), input), framed.Len()+bodySize)
	if err != nil {
		return 0, err
	}
	s.pieces = append(s.pieces, whole)
	if m.kind != endOfStream {
		s.remember(m, whole)
	}
	return m.kind, nil
}

// readMetadata copies a message to framed, up to its body.
func readMetadata(framed *bytes.Buffer, input io.Reader) (m *message, bodySize int, err error) {
	m = new(message)
	if err = take(framed, input, 4); framed.Len() == 0 && errors.Is(err, errCutShort) {
		return m, 0, nil
	}
	if err == nil && le.Uint32(framed.Bytes()) == continuation {
		err = take(framed, input, 4)
	}
	if err != nil {
		return nil, 0, err
	}
	start := framed.Len()
	size := int(le.Uint32(framed.Bytes()[start-4:]))
	switch {
	case size == 0:
		return m, 0, nil
	case size > maxSchemaSize:
		return nil, 0, errMetadata
	}
	if err := take(framed, input, size); err != nil {
		return nil, 0, err
	}
	m.bytes = framed.Bytes()[start:]
	m.root = m.tableVia(0)
	m.kind, m.header, bodySize = m.uint8(m.root, 1), m.table(m.root, 2), m.int64(m.root, 3)
	if m.damaged || m.header.absent() || m.kind == endOfStream || bodySize < 0 || bodySize > maxLength {
		return nil, 0, errMetadata
	}
	return m, bodySize, nil
}

var errCutShort = malformed("the Arrow stream is cut short")

// take grows the buffer only as bytes arrive, whatever size was declared.
func take(buffer *bytes.Buffer, input io.Reader, size int) error {
	_, err := io.CopyN(buffer, input, int64(size))
	if errors.Is(err, io.EOF) {
		return errCutShort
	}
	return err
}

func (s *splitter) addBatch(metadata []byte, input io.Reader, bodySize int) error {
	large := bodySize > spool.HeapLimit
	if s.batches >= s.size || (large && s.batches > 0) {
		if err := s.visitPart(nil, 0); err != nil {
			return err
		}
	}
	s.pieces = append(s.pieces, metadata)
	if large {
		const end = "\xff\xff\xff\xff\x00\x00\x00\x00"
		return s.visitPart(io.MultiReader(io.LimitReader(input, int64(bodySize)), strings.NewReader(end)), bodySize+len(end))
	}
	var body bytes.Buffer
	err := take(&body, input, bodySize)
	s.pieces, s.batches = append(s.pieces, body.Bytes()), s.batches+len(metadata)+bodySize
	return err
}

// visitPart visits the pieces and size bytes more, and begins the next part.
func (s *splitter) visitPart(more io.Reader, size int) error {
	var inputs []io.Reader
	for _, piece := range s.pieces {
		inputs, size = append(inputs, bytes.NewReader(piece)), size+len(piece)
	}
	if more != nil {
		inputs = append(inputs, more)
	}
	s.pieces, s.batches, s.cut = nil, 0, true
	for _, entry := range s.context {
		s.pieces = append(s.pieces, entry.framed)
	}
	return visitAll(io.MultiReader(inputs...), size, s.visit)
}

func visitAll(input io.Reader, size int, visit func(part []byte) error) error {
	var memory spool.Pager
	defer memory.Reset()
	part, err := load(&memory, input, size)
	if err != nil {
		return err
	}
	return visit(part)
}

func load(memory *spool.Pager, input io.Reader, size int) ([]byte, error) {
	data, err := memory.Take(size)
	if err != nil {
		return nil, tooLarge("a batch declares more bytes than there is room for: %v", err)
	}
	err = spool.Fill(data, input)
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return nil, errCutShort
	}
	return data, err
}

func (s *splitter) remember(m *message, framed []byte) {
	entry := contextMessage{kind: m.kind, framed: framed}
	if m.kind == dictionaryMessage {
		entry.id = m.int64(m.header, 0)
		if isDelta := m.uint8(m.header, 2) != 0; !isDelta {
			s.context = slices.DeleteFunc(s.context, func(old contextMessage) bool { return old.kind == entry.kind && old.id == entry.id })
			s.contextSize = 0
			for _, kept := range s.context {
				s.contextSize += len(kept.framed)
			}
		}
	}
	s.context, s.contextSize = append(s.context, entry), s.contextSize+len(framed)
}

// finish visits the last part, unless it would be empty.
func (s *splitter) finish(hasRest bool) error {
	if s.cut && s.batches == 0 && !hasRest {
		return nil
	}
	return s.visitPart(nil, 0)
}
