package arrowipc

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
)

// Starts reports whether the first bytes of an input are those of Arrow IPC.
func Starts(head []byte) bool {
	if bytes.HasPrefix(head, []byte(fileMagic)) || bytes.HasPrefix(head, []byte("\xff\xff\xff\xff")) {
		return true
	}
	// Legacy framing has no mark: a padded length, then a small offset.
	return len(head) >= 8 && le.Uint32(head)%4 == 0 && le.Uint32(head) < maxSchemaSize &&
		le.Uint32(head[4:])%4 == 0 && le.Uint32(head[4:]) > 0 && le.Uint32(head[4:]) <= 32
}

// ListSize is the length of each list of a FixedList.
func (f *Field) ListSize() int { return f.listSize }

// Annotations gives the field's metadata that bears on its values, in pairs.
func (f *Field) Annotations() (keys, values []string) {
	for _, pair := range [][2]string{
		{"ARROW:extension:name", f.Extension}, {"ARROW:extension:metadata", f.extensionMetadata}, {"shape", f.shape}, {"dtype", f.dtype},
	} {
		if pair[1] != "" {
			keys, values = append(keys, pair[0]), append(values, pair[1])
		}
	}
	return keys, values
}

// Packed gives the bytes of a run of numbers, unless any is null or encoded.
func (a *Array) Packed(start, count int) (data []byte, ok bool) {
	if !a.Field.IsNumber() || a.hasNull(start, count) {
		return nil, false
	}
	return a.values[start*a.Field.Width : (start+count)*a.Field.Width], true
}

// EachPart cuts an input between its batches, into streams that each hold at
// least size bytes of them. An input that needs no cut is visited as it is.
// Parts are unchecked, and the visitor may keep them.
func EachPart(input *bufio.Reader, size int, visit func(part []byte) error) error {
	s := splitter{input: input}
	isFile := s.skipMagic()
	for {
		start := s.part.Len()
		m, err := s.next()
		if err != nil {
			return err
		}
		if m.kind == endOfStream {
			return s.finish(isFile, visit)
		}
		framed := s.part.Bytes()[start:]
		if m.kind != batchMessage {
			s.remember(m, framed)
			continue
		}
		if s.batches >= size {
			full := s.part.Bytes()[s.magic:start:start]
			s.part = *bytes.NewBuffer(append(s.preamble(), framed...))
			s.magic, s.batches, s.cut = 0, 0, true
			if err := visit(full); err != nil {
				return err
			}
		}
		s.batches += len(framed)
	}
}

type splitter struct {
	input *bufio.Reader
	part  bytes.Buffer
	// magic and batches count those bytes of part.
	magic, batches int
	cut            bool
	// context is the schema and the dictionaries in force.
	context []contextMessage
}

type contextMessage struct {
	kind, id int
	framed   []byte
}

func (s *splitter) skipMagic() bool {
	for {
		head, _ := s.input.Peek(8)
		if len(head) < 8 || (s.magic == 0 && !bytes.HasPrefix(head, []byte(fileMagic))) || (s.magic > 0 && le.Uint64(head) != 0) {
			return s.magic > 0
		}
		s.part.Write(head)
		_, _ = s.input.Discard(8)
		s.magic += 8
	}
}

// take grows the part only as bytes arrive, whatever size was declared.
func (s *splitter) take(size int) ([]byte, error) {
	start := s.part.Len()
	if _, err := io.CopyN(&s.part, s.input, int64(size)); errors.Is(err, io.EOF) {
		return nil, malformed("the Arrow stream is cut short")
	} else if err != nil {
		return nil, err
	}
	return s.part.Bytes()[start:], nil
}

func (s *splitter) next() (*message, error) {
	m := new(message)
	if _, err := s.input.Peek(1); errors.Is(err, io.EOF) {
		return m, nil
	}
	length, err := s.take(4)
	if err == nil && le.Uint32(length) == continuation {
		length, err = s.take(4)
	}
	if err != nil || le.Uint32(length) == 0 {
		return m, err
	}
	if m.bytes, err = s.take(int(le.Uint32(length))); err != nil {
		return nil, err
	}
	m.root = m.tableVia(0)
	m.kind, m.header = m.uint8(m.root, 1), m.table(m.root, 2)
	size := m.int64(m.root, 3)
	if m.damaged || m.header.absent() || m.kind == endOfStream || size < 0 {
		return nil, malformed("an Arrow message's metadata is damaged")
	}
	m.bytes = bytes.Clone(m.bytes)
	_, err = s.take(size)
	return m, err
}

func (s *splitter) remember(m *message, framed []byte) {
	entry := contextMessage{kind: m.kind, framed: bytes.Clone(framed)}
	if m.kind == dictionaryMessage {
		entry.id = m.int64(m.header, 0)
		if isDelta := m.uint8(m.header, 2) != 0; !isDelta {
			s.context = slices.DeleteFunc(s.context, func(old contextMessage) bool { return old.kind == entry.kind && old.id == entry.id })
		}
	}
	s.context = append(s.context, entry)
}

func (s *splitter) preamble() (stream []byte) {
	for _, entry := range s.context {
		stream = append(stream, entry.framed...)
	}
	return stream
}

func (s *splitter) finish(isFile bool, visit func([]byte) error) error {
	var rest io.Writer = &s.part
	if isFile && s.cut {
		rest = io.Discard // the footer
	}
	if _, err := io.Copy(rest, s.input); err != nil {
		return err
	}
	return visit(s.part.Bytes())
}
