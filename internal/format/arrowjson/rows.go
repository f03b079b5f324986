package arrowjson

import (
	"fmt"
	"unicode/utf8"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// Rows visits each row of an Arrow stream or file as a JSON object, which is
// valid during the visit only. It is safe on any bytes.
//
// Tensors are nested arrays, times are RFC 3339, and binary values are text if
// they are UTF-8 and base64 otherwise. A value with no JSON form, such as a
// decimal, is its type's name in angle brackets.
func Rows(data []byte, visit func(jsonObject []byte) error) error {
	var reader arrowipc.Reader
	if err := reader.Open(data); err != nil {
		return err
	}
	p := printer{allowance: arrowipc.Budget(len(data)), types: map[*arrowipc.Field]*arrowipc.TensorType{}}
	for row := range reader.Rows() {
		p.text = p.text[:0]
		if err := p.object(reader.Row(row)); err != nil {
			return fmt.Errorf("row %d: %w", row, err)
		}
		if err := visit(p.text); err != nil {
			return err
		}
	}
	return nil
}

type printer struct {
	Encoder
	tensors arrowipc.Tensors
	// types holds nil for a field that is no tensor.
	types map[*arrowipc.Field]*arrowipc.TensorType
	// allowance bounds the output, since values can share their bytes.
	allowance int
}

var errTooLarge = &arrowipc.Error{Cause: arrowipc.TooLarge, Detail: "its values expand too far to print"}

func (p *printer) spend(amount int) error {
	p.allowance -= amount
	if p.allowance < 0 {
		return errTooLarge
	}
	return nil
}

func (p *printer) object(members []arrowipc.Array, row int) error {
	p.Raw("{")
	for i := range members {
		name := members[i].Field.Name
		if err := p.spend(len(name)); err != nil {
			return err
		}
		p.Key(i, name)
		if err := p.value(&members[i], row); err != nil {
			return fmt.Errorf("column %s: %w", arrowipc.Quote(name), err)
		}
	}
	p.Raw("}")
	return nil
}

func (p *printer) value(encoded *arrowipc.Array, index int) error {
	if err := p.spend(len("null,")); err != nil {
		return err
	}
	a, i, err := encoded.Resolve(index)
	switch {
	case err != nil:
		return err
	case a == nil:
		p.Raw("null")
	case a.Field.Kind == arrowipc.Struct:
		return p.object(a.Children, i)
	case a.Field.Kind == arrowipc.Bool:
		p.Raw([]string{"false", "true"}[a.Int(i)])
	case a.Field.Kind == arrowipc.Instant:
		p.Time(a.Time(i))
	case a.Field.Kind == arrowipc.Decimal:
		p.Raw(string(a.AppendDecimal(nil, i)))
	case a.Field.Kind == arrowipc.TimeOfDay:
		p.String(string(a.AppendTimeOfDay(nil, i)))
	case a.Field.IsUUID():
		p.String(string(a.AppendUUID(nil, i)))
	case a.Field.IsBytes():
		return p.bytes(a, i)
	case a.Field.Kind == arrowipc.Opaque, a.Field.Kind == arrowipc.Duration:
		p.String("<" + a.Field.TypeName + ">")
	default:
		if printed, err := p.tensor(encoded.Field, a, i); printed || err != nil {
			return err
		}
		if a.Field.IsList() {
			return p.list(a, i)
		}
		return p.plainNumber(a, i)
	}
	return nil
}

func (p *printer) bytes(a *arrowipc.Array, i int) error {
	data, err := a.Bytes(i)
	if err != nil {
		return err
	}
	if err := p.spend(len(data)); err != nil {
		return err
	}
	if a.Field.Text || utf8.Valid(data) {
		p.String(string(data))
	} else {
		p.Binary(data)
	}
	return nil
}

// tensor prints nothing of a value that is no sound tensor, such as a ragged list.
func (p *printer) tensor(field *arrowipc.Field, a *arrowipc.Array, i int) (printed bool, err error) {
	t, known := p.types[field]
	if !known {
		if t, err = arrowipc.NewTensorType(field); err != nil {
			t = nil
		}
		p.types[field] = t
	}
	if t == nil {
		return false, nil
	}
	cost, err := p.tensors.Measure(t, a, i)
	if err != nil {
		return false, nil
	}
	if err := p.spend(cost); err != nil {
		return false, err
	}
	p.tensors.Scratch.Reset()
	data, shape, err := p.tensors.Read(t, a, i, nil)
	if err != nil {
		return false, nil
	}
	// Each element may cost a pair of brackets for every further dimension.
	if err := p.spend(len(data) / t.Element.Width * 2 * max(len(shape)-1, 0)); err != nil {
		return false, err
	}
	p.Tensor(t.Element, shape, data)
	return true, nil
}

func (p *printer) list(a *arrowipc.Array, i int) error {
	start, count, err := a.Items(i)
	if err != nil {
		return err
	}
	if count > p.allowance {
		return errTooLarge
	}
	p.Raw("[")
	for n := range count {
		p.Comma(n)
		if err := p.value(&a.Children[0], start+n); err != nil {
			return err
		}
	}
	p.Raw("]")
	return nil
}

// plainNumber prints a number whose metadata makes no sense.
func (p *printer) plainNumber(a *arrowipc.Array, i int) error {
	data, err := a.Bytes(i)
	if err == nil {
		p.number(arrowipc.Number{Kind: a.Field.Kind, Width: a.Field.Width}, data)
	}
	return err
}
