package schemas

import (
	"errors"
	"fmt"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// Release is a server value as a device reads it. Names are flat, with "/"
// between levels.
type Release struct {
	Round int64
	Model Model
	// Metrics holds the metrics that are single numbers.
	Metrics map[string]float64
	// Stats holds the stats that are an int64, float64, bool or string.
	Stats map[string]any
	Instructions
}

// ReadRelease reads what WriteRelease wrote, leaving out nulls and columns
// other than round, model, metrics and stats. It is safe on any bytes, and the
// result shares no memory with them.
func ReadRelease(data []byte) (Release, error) {
	r := releaseReader{
		Release:   Release{Model: Model{}, Metrics: map[string]float64{}, Stats: map[string]any{}},
		allowance: arrowipc.Budget(len(data)),
	}
	if err := r.read(data); err != nil {
		return Release{}, fmt.Errorf("cannot read the release: %w", err)
	}
	return r.Release, nil
}

type releaseReader struct {
	Release
	hasRound  bool
	tensors   arrowipc.Tensors
	allowance int
}

func (r *releaseReader) read(data []byte) error {
	var reader arrowipc.Reader
	if err := reader.Open(data); err != nil {
		return err
	}
	if reader.Rows() != 1 {
		return fmt.Errorf("it has %d rows, not one", reader.Rows())
	}
	stated := reader.Schema()
	r.Instructions = Instructions{
		Config: stated.Config, Updates: stated.Updates, Secure: stated.Secure,
		Partial: stated.Partial, Sync: stated.Sync, LoRA: stated.LoRA, Adapter: stated.Adapter,
	}
	columns, err := reader.Schema().Columns()
	if err != nil {
		return err
	}
	batch, index := reader.Row(0)
	for _, column := range columns {
		a, i, err := column.Locate(batch, index)
		if a != nil {
			err = r.add(column, a, i)
		}
		if err != nil {
			return fmt.Errorf("column %s: %w", arrowipc.Quote(column.Name), err)
		}
	}
	if !r.hasRound {
		return errors.New(`it has no integer column "round"`)
	}
	return nil
}

func (r *releaseReader) add(column arrowipc.Column, a *arrowipc.Array, i int) error {
	kind := a.Field.Kind
	group, name, nested := strings.Cut(column.Name, "/")
	switch {
	case column.Name == roundColumn && (kind == arrowipc.Int || kind == arrowipc.Uint):
		r.Round, r.hasRound = a.Int(i), true
	case !nested:
	case group == modelColumn:
		if _, taken := r.Model[name]; taken {
			return errors.New("it appears twice")
		}
		tensor, err := r.tensor(column, a, i)
		r.Model[name] = tensor
		return err
	case group == metricsColumn && (a.Field.IsNumber() || kind == arrowipc.Bool):
		tensor, err := r.tensor(column, a, i)
		if err != nil {
			return err
		}
		r.Metrics[name] = tensor.Float(0)
	case group == statsColumn:
		return r.addStat(name, column, a, i)
	}
	return nil
}

func (r *releaseReader) addStat(name string, column arrowipc.Column, a *arrowipc.Array, i int) error {
	switch {
	case a.Field.Kind == arrowipc.Bool:
		r.Stats[name] = a.Int(i) != 0
	case a.Field.Text:
		text, err := a.Bytes(i)
		if err != nil {
			return err
		}
		if err := r.spend(len(text)); err != nil {
			return err
		}
		r.Stats[name] = string(text)
	case a.Field.IsNumber():
		tensor, err := r.tensor(column, a, i)
		if err != nil {
			return err
		}
		if tensor.DType.IsFloat() || (tensor.DType == Uint64 && tensor.Int(0) < 0) {
			r.Stats[name] = tensor.Float(0)
		} else {
			r.Stats[name] = tensor.Int(0)
		}
	}
	return nil
}

func (r *releaseReader) spend(amount int) error {
	r.allowance -= amount
	if r.allowance < 0 {
		return errors.New("it expands to far more than the release's size")
	}
	return nil
}

func (r *releaseReader) tensor(column arrowipc.Column, a *arrowipc.Array, i int) (Tensor, error) {
	t, err := arrowipc.NewTensorType(column.Field)
	if err != nil {
		return Tensor{}, err
	}
	cost, err := r.tensors.Measure(t, a, i)
	if err != nil {
		return Tensor{}, err
	}
	if err := r.spend(cost); err != nil {
		return Tensor{}, err
	}
	r.tensors.Scratch.Reset()
	data, shape, err := r.tensors.Read(t, a, i, nil)
	return Tensor{DType: dtypeOfElement(t.Element), Shape: shape, Data: append([]byte{}, data...)}, err
}
