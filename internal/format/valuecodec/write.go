package valuecodec

import (
	"bufio"
	"encoding"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// Write streams a tree to w, with the same bytes each time. Its leaves may be
// tensors, tables, Go numbers, bools, strings, []byte and nil. An
// encoding.BinaryMarshaler is stored as its []byte. Tensors that share their
// memory are stored once.
func Write(w io.Writer, tree any) error {
	sum := crc32.New(castagnoli)
	e := encoder{out: bufio.NewWriter(io.MultiWriter(w, sum)), stored: map[memory]int{}}
	e.raw(append([]byte(magic), version))
	if err := e.node(tree); err != nil {
		return err
	}
	if err := e.out.Flush(); err != nil {
		return err
	}
	_, err := w.Write(binary.LittleEndian.AppendUint32(nil, sum.Sum32()))
	return err
}

type memory struct {
	start *byte
	size  int
}

type encoder struct {
	// out remembers its first error until Flush.
	out *bufio.Writer
	// stored numbers, from 1, the tensor data that was written.
	stored map[memory]int
	path   schemas.Path
}

func (e *encoder) raw(data []byte) { _, _ = e.out.Write(data) }
func (e *encoder) tag(tag byte)    { _ = e.out.WriteByte(tag) }
func (e *encoder) count(n int)     { e.raw(binary.AppendUvarint(e.out.AvailableBuffer(), uint64(n))) }

func (e *encoder) text(s string) {
	e.count(len(s))
	_, _ = e.out.WriteString(s)
}

func (e *encoder) node(tree any) error {
	switch node := tree.(type) {
	case map[string]any:
		return writeMap(e, tagMap, node)
	case schemas.Model:
		return writeMap(e, tagModel, node)
	case schemas.Struct:
		e.tag(tagStruct)
		e.count(len(node))
		for _, field := range node {
			e.text(field.Name)
			if err := e.child(field.Name, field.Value); err != nil {
				return err
			}
		}
	case []any:
		e.tag(tagList)
		e.count(len(node))
		for i, child := range node {
			if err := e.child(i, child); err != nil {
				return err
			}
		}
	default:
		if err := e.leaf(tree); err != nil {
			return fmt.Errorf("cannot store %q: %w", e.path, err)
		}
	}
	return nil
}

func writeMap[T any](e *encoder, tag byte, node map[string]T) error {
	e.tag(tag)
	e.count(len(node))
	for _, key := range slices.Sorted(maps.Keys(node)) {
		e.text(key)
		if err := e.child(key, node[key]); err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) child(part, tree any) error {
	if len(e.path) == maxDepth {
		return fmt.Errorf("cannot store %q: it nests more than %d deep", e.path[:1], maxDepth)
	}
	e.path = append(e.path, part)
	err := e.node(tree)
	e.path = e.path[:len(e.path)-1]
	return err
}

func (e *encoder) leaf(leaf any) error {
	switch value := leaf.(type) {
	case nil:
		e.tag(tagNil)
	case bool:
		if value {
			e.tag(tagTrue)
		} else {
			e.tag(tagFalse)
		}
	case int:
		e.tag(tagInt)
		e.raw(binary.LittleEndian.AppendUint64(nil, uint64(value)))
	case uint:
		return e.leaf(uint64(value))
	case int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64:
		e.tag(tagNumber)
		e.text(fmt.Sprintf("%T", value))
		_ = binary.Write(e.out, binary.LittleEndian, value)
	case string:
		e.tag(tagString)
		e.text(value)
	case []byte:
		e.tag(tagBytes)
		e.count(len(value))
		e.raw(value)
	case schemas.Tensor:
		return e.tensor(value)
	case schemas.Table:
		data, err := value.MarshalBinary()
		if err != nil {
			return err
		}
		e.tag(tagTable)
		e.count(len(data))
		e.raw(data)
	case encoding.BinaryMarshaler:
		data, err := value.MarshalBinary()
		if err != nil {
			return err
		}
		return e.leaf(data)
	default:
		return fmt.Errorf("a %T is neither a container nor a known leaf, and has no MarshalBinary", leaf)
	}
	return nil
}

func (e *encoder) tensor(tensor schemas.Tensor) error {
	if err := tensor.Check(); err != nil {
		return err
	}
	e.tag(tagTensor)
	e.text(tensor.DType.String())
	e.count(len(tensor.Shape))
	for _, n := range tensor.Shape {
		e.count(n)
	}
	if len(tensor.Data) > 0 {
		at := memory{&tensor.Data[0], len(tensor.Data)}
		if number, ok := e.stored[at]; ok {
			e.count(number)
			return nil
		}
		e.stored[at] = len(e.stored) + 1
	}
	e.count(inlineData)
	e.count(len(tensor.Data))
	e.raw(tensor.Data)
	return nil
}
