// Package savedmodel writes TensorFlow SavedModels whose default signature
// takes nothing and returns named tensors, and reads those tensors back.
package savedmodel

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/tfproto"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	graphFile = "saved_model.pb"
	indexFile = "variables/variables.index"
	dataFile  = "variables/variables.data-00000-of-00001"
	// TensorFlow ignores assets.extra, which is there for other programs.
	noteFile = "assets.extra/streamer.json"
)

// Values of the enum in tensorflow/core/framework/types.proto.
const (
	typeString = 7
	typeBool   = 10
)

var tensorTypes = map[schemas.DType]int64{
	schemas.Float32: 1, schemas.Float64: 2, schemas.Int32: 3, schemas.Uint8: 4, schemas.Int16: 5, schemas.Int8: 6,
	schemas.Int64: 9, schemas.BFloat16: 14, schemas.Uint16: 17, schemas.Float16: 19, schemas.Uint32: 22, schemas.Uint64: 23,
}

// variable is a tensor in TensorFlow's terms.
type variable struct {
	name  string
	dtype int64
	shape []int
	data  []byte
}

// Write fills the empty folder dir and syncs it. Each value is a
// schemas.Tensor, a bool, or a []byte, which becomes a string scalar. Names are
// UTF-8 and not empty. The note is stored beside the model for Read.
func Write(dir string, values map[string]any, note []byte) error {
	variables := make([]variable, 0, len(values))
	for name, value := range values {
		v := variable{name: name}
		switch value := value.(type) {
		case schemas.Tensor:
			v.dtype, v.shape, v.data = tensorTypes[value.DType], value.Shape, value.Data
		case []byte:
			v.dtype, v.data = typeString, value
		case bool:
			v.dtype, v.data = typeBool, []byte{0}
			if value {
				v.data[0] = 1
			}
		default:
			return fmt.Errorf("%q is a %T, which is no tensor", name, value)
		}
		variables = append(variables, v)
	}
	slices.SortFunc(variables, func(a, b variable) int { return cmp.Compare(a.name, b.name) })
	index, data := encodeBundle(variables)
	if err := writeFile(dir, dataFile, data...); err != nil {
		return err
	}
	if err := writeFile(dir, indexFile, index); err != nil {
		return err
	}
	if err := writeFile(dir, noteFile, note); err != nil {
		return err
	}
	// The graph comes last, since programs take it for the sign of a whole model.
	return writeFile(dir, graphFile, encodeSavedModel(variables))
}

func writeFile(dir, name string, parts ...[]byte) error {
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return atomicfile.WriteBytes(path, parts...)
}

// Read gives back what Write was given, after checking every tensor's checksum.
func Read(dir string) (values map[string]any, note []byte, err error) {
	if note, err = os.ReadFile(filepath.Join(dir, noteFile)); err != nil {
		return nil, nil, fmt.Errorf("not a SavedModel that Streamer wrote: %w", err)
	}
	index, indexErr := os.ReadFile(filepath.Join(dir, indexFile))
	data, dataErr := os.ReadFile(filepath.Join(dir, dataFile))
	if err := errors.Join(indexErr, dataErr); err != nil {
		return nil, nil, err
	}
	values, err = decodeBundle(index, data)
	return values, note, err
}

// Field numbers of tensorflow/core/framework/tensor_shape.proto.
const (
	shapeDimension = 2
	dimensionSize  = 1
)

func encodeShape(shape []int) tfproto.Message {
	var message tfproto.Message
	for _, size := range shape {
		message = message.Bytes(shapeDimension, tfproto.Message{}.Int(dimensionSize, int64(size)))
	}
	return message
}

func decodeShape(message []byte) (shape []int, err error) {
	fields, err := tfproto.Parse(message)
	if err != nil {
		return nil, err
	}
	for _, encoded := range fields[shapeDimension] {
		dimension, err := tfproto.Parse(encoded.Bytes)
		if err != nil {
			return nil, err
		}
		shape = append(shape, int(dimension.One(dimensionSize).Number))
	}
	return shape, nil
}
