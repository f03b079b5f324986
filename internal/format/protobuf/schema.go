// Package protobuf reads Protobuf messages as rows.
//
// Libraries parse schemas. The data is read here, because a library builds every
// field of a message, and this builds only those that something reads.
package protobuf

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// Schema is the messages of one file. Goroutines share it.
type Schema struct {
	// file stands for the file itself, in which the top-level messages are nested.
	file Message
}

// Message is a type of message.
type Message struct {
	name   string
	nested []*Message
	fields []field
	// low and high give a field's index plus 1 by its number. Most numbers are low.
	low  [64]int32
	high map[protowire.Number]int32
	// oneofs counts its oneofs.
	oneofs int

	// wrapper marks a type that stands for its one field that is set, such as Int64Value.
	wrapper bool
	// combine, unless nil, makes one cell of its fields, as for Timestamp.
	combine func(parts) cell.Value
}

type field struct {
	name   []byte
	number protowire.Number
	// kind is 0 if the type is from a file that the schema does not come with.
	kind protoreflect.Kind
	// oneof is its oneof's index, or -1.
	oneof         int
	isList, isMap bool
	message       *Message
	symbols       map[int32][]byte
	// absent is the value of a scalar that was not written.
	absent cell.Value
}

func (m *Message) indexOf(number protowire.Number) int {
	if int(number) < len(m.low) {
		return int(m.low[number]) - 1
	}
	return int(m.high[number]) - 1
}

// Message finds a message by its name, with or without the package. An empty name
// gives the file's only top-level message.
func (s *Schema) Message(name string) (*Message, error) {
	var names []string
	for _, m := range s.file.nested {
		names = append(names, m.name)
	}
	if name == "" && len(names) == 1 {
		return s.file.nested[0], nil
	}
	if found := s.file.find(name, s.file.name+"."+name); found != nil {
		return found, nil
	}
	if name == "" {
		return nil, fmt.Errorf("the schema has the messages %s, so one must be named", strings.Join(names, ", "))
	}
	return nil, fmt.Errorf("the schema has no message %q, but %s", name, strings.Join(names, ", "))
}

func (m *Message) find(name, withPackage string) *Message {
	for _, nested := range m.nested {
		if nested.name == name || nested.name == withPackage {
			return nested
		}
		if found := nested.find(name, withPackage); found != nil {
			return found
		}
	}
	return nil
}

var errIndexes = errors.New("its message indexes name no message of the schema")

// Indexed reads the indexes with which Confluent's serializers name a message, and
// gives that message and the data after them.
func (s *Schema) Indexed(data []byte) (*Message, []byte, error) {
	next := func() int64 {
		n, size := protowire.ConsumeVarint(data)
		if size < 0 {
			return -1
		}
		data = data[size:]
		return protowire.DecodeZigZag(n)
	}
	m, count := &s.file, next()
	if count < 0 {
		return nil, nil, errIndexes
	}
	if count == 0 {
		return m.nested[0], data, nil
	}
	for range count {
		index := next()
		if index < 0 || index >= int64(len(m.nested)) {
			return nil, nil, errIndexes
		}
		m = m.nested[index]
	}
	return m, data, nil
}

// builder has the types that are built so far, since they may be recursive.
type builder struct {
	messages map[protoreflect.FullName]*Message
	enums    map[protoreflect.FullName]map[int32][]byte
}

func (b builder) all(messages protoreflect.MessageDescriptors) (built []*Message) {
	for i := range messages.Len() {
		built = append(built, b.message(messages.Get(i)))
	}
	return built
}

func (b builder) message(from protoreflect.MessageDescriptor) *Message {
	m := b.messages[from.FullName()]
	if m != nil {
		return m
	}
	m = &Message{name: string(from.FullName()), high: map[protowire.Number]int32{}, oneofs: from.Oneofs().Len()}
	b.messages[from.FullName()] = m
	for i := range from.Fields().Len() {
		f := b.field(from.Fields().Get(i))
		m.fields = append(m.fields, f)
		if int(f.number) < len(m.low) {
			m.low[f.number] = int32(i + 1)
		} else {
			m.high[f.number] = int32(i + 1)
		}
	}
	m.nested = b.all(from.Messages())
	m.noteWellKnown()
	return m
}

func (b builder) field(from protoreflect.FieldDescriptor) field {
	f := field{name: []byte(from.Name()), number: from.Number(), kind: from.Kind(), oneof: -1, isList: from.IsList(), isMap: from.IsMap()}
	if oneof := from.ContainingOneof(); oneof != nil {
		f.oneof = oneof.Index()
	}
	switch {
	case from.Message() != nil && !from.Message().IsPlaceholder():
		f.message = b.message(from.Message())
		return f
	case from.Message() != nil || f.kind == 0:
		f.kind = 0
		return f
	case from.Enum() != nil:
		f.symbols = b.symbols(from.Enum())
	}
	// A field with no presence is left out when it is zero, and so is a map's key or value.
	if !f.isList && (!from.HasPresence() || from.HasDefault() || from.ContainingMessage().IsMapEntry()) {
		f.absent = f.defaultOf(from.Default())
		f.absent.Implicit = !from.HasPresence() && !from.ContainingMessage().IsMapEntry()
	}
	return f
}

func (b builder) symbols(from protoreflect.EnumDescriptor) map[int32][]byte {
	symbols := b.enums[from.FullName()]
	if symbols != nil {
		return symbols
	}
	symbols = map[int32][]byte{}
	// Of a number's aliases, the first counts.
	for i := from.Values().Len() - 1; i >= 0; i-- {
		value := from.Values().Get(i)
		symbols[int32(value.Number())] = []byte(value.Name())
	}
	if from.FullName() == nullValue {
		symbols[0] = nil
	}
	b.enums[from.FullName()] = symbols
	return symbols
}
