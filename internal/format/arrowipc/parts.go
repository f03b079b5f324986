package arrowipc

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

// EachPart cuts a stream between its batches, into streams that each hold about
// size bytes of them. One that needs no cut is visited as it is. Parts are unchecked.
// The visitor may keep a part of up to spool.HeapLimit bytes. A larger one may lie in a
// temporary file, which is gone when the visitor returns.
func EachPart(stream io.Reader, size int, visit func(part []byte) error) error {
	s := splitter{size: size, visit: visit}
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
	s.part.Write(rest)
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

	part bytes.Buffer
	// batches counts those bytes of part.
	batches int
	cut     bool
	// context is the schema and the dictionaries in force.
	context []contextMessage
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
	if err := take(&framed, input, bodySize); err != nil {
		return 0, err
	}
	s.part.Write(framed.Bytes())
	if m.kind != endOfStream {
		s.remember(m, framed.Bytes())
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
		if err := s.visit(s.part.Bytes()); err != nil {
			return err
		}
		s.restart()
	}
	s.part.Write(metadata)
	if large {
		return s.visitLarge(input, bodySize)
	}
	s.batches += len(metadata) + bodySize
	return take(&s.part, input, bodySize)
}

// visitLarge gives a batch a part of its own.
func (s *splitter) visitLarge(input io.Reader, bodySize int) error {
	head, end := s.part.Bytes(), []byte("\xff\xff\xff\xff\x00\x00\x00\x00")
	s.restart()
	part := io.MultiReader(bytes.NewReader(head), io.LimitReader(input, int64(bodySize)), bytes.NewReader(end))
	return visitAll(part, len(head)+bodySize+len(end), s.visit)
}

// visitAll keeps a large part off the heap.
func visitAll(input io.Reader, size int, visit func(part []byte) error) error {
	buffer, err := spool.New("", int64(size))
	if err != nil {
		return tooLarge("a batch declares more bytes than there is room for: %v", err)
	}
	defer func() { _ = buffer.Close() }()
	_, err = io.ReadFull(input, buffer.Bytes())
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errCutShort
	} else if err != nil {
		return err
	}
	return visit(buffer.Bytes())
}

func (s *splitter) remember(m *message, framed []byte) {
	entry := contextMessage{kind: m.kind, framed: framed}
	if m.kind == dictionaryMessage {
		entry.id = m.int64(m.header, 0)
		if isDelta := m.uint8(m.header, 2) != 0; !isDelta {
			s.context = slices.DeleteFunc(s.context, func(old contextMessage) bool { return old.kind == entry.kind && old.id == entry.id })
		}
	}
	s.context = append(s.context, entry)
}

// restart begins a part that follows another.
func (s *splitter) restart() {
	s.part, s.batches, s.cut = bytes.Buffer{}, 0, true
	for _, entry := range s.context {
		s.part.Write(entry.framed)
	}
}

// finish visits the last part, unless it would be empty.
func (s *splitter) finish(hasRest bool) error {
	if s.cut && s.batches == 0 && !hasRest {
		return nil
	}
	return s.visit(s.part.Bytes())
}
