package training

import (
	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/compact"
	"github.com/fedstreamer/streamer/schemas"
)

// sent gives variable i of an update, checked and in the variable's type. If that is only some
// of its elements, it notes which in input.Sparse.
func (f *form) sent(s *summary, i int, knownFinite bool, input *executor.Input) ([]byte, error) {
	v := &f.variables[i]
	if s.binding.compact == nil || s.binding.compact[i].Kind == compact.Dense {
		return v.accept(&input.Update.Variables[s.binding.columns[i]], knownFinite, input)
	}
	columns := s.binding.compact[i]
	if columns.Kind == compact.Int4 {
		return v.acceptInt4(columns, input)
	}
	if !v.trainable || f.rule.settings.Updates == values {
		return nil, schemas.Reject(schemas.ReasonSchema, "variable %s is sent as values, and only deltas and gradients can be sparse", quote(v.Name))
	}
	return v.acceptSparse(columns, input)
}

func (v *variable) acceptInt4(columns compact.Columns, input *executor.Input) ([]byte, error) {
	codes, err := columns.Codes(input.Update.Variables, v.length)
	if err != nil {
		return nil, schemas.Reject(schemas.ReasonSchema, "variable %s %v", quote(v.Name), err)
	}
	data, err := input.Scratch(v.length * schemas.Float32.Size())
	if err != nil {
		return nil, err
	}
	codes.Dequantize(data)
	return v.accept(&schemas.Variable{Tensor: schemas.Tensor{DType: schemas.Float32, Shape: v.Shape, Data: data}}, false, input)
}

func (v *variable) acceptSparse(columns compact.Columns, input *executor.Input) ([]byte, error) {
	indices, err := columns.Indices(input.Update.Variables, v.length)
	if err != nil {
		return nil, schemas.Reject(schemas.ReasonSchema, "variable %s %v", quote(v.Name), err)
	}
	sent := &input.Update.Variables[columns.Second]
	part := *v
	part.Shape, part.length = sent.Shape, len(indices)
	data, err := part.accept(sent, false, input)
	if err != nil {
		return nil, err
	}
	input.Sparse = append(input.Sparse, executor.SparseTerm{Vector: v.vector, Indices: indices})
	return data, nil
}

// fillIn gives sparse terms their zeros where those count, as in a median or a minimum. That
// costs the variable's size, so it waits until the update has passed every check.
func (f *form) fillIn(input *executor.Input) error {
	stillSparse := input.Sparse[:0]
	for _, sparse := range input.Sparse {
		v, term := &f.variables[f.written[sparse.Vector]], &input.Terms[sparse.Vector]
		if v.additive() {
			stillSparse = append(stillSparse, sparse)
			continue
		}
		whole, err := input.Scratch(v.length * v.DType.Size())
		if err != nil {
			return err
		}
		clear(whole)
		compact.Scatter(whole, sparse.Indices, term.Data, v.DType.Size())
		term.Data = whole
	}
	input.Sparse = stillSparse
	return nil
}
