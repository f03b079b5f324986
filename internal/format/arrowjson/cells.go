package arrowjson

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// Cells is Rows for what a decoder of events has read, with the items of its lists kept. A
// nested member has its column's name, outer/inner.
func Cells(rows *cell.Rows, visit func(jsonObject []byte) error) error {
	var e Encoder
	for row := range rows.Len() {
		e.text = append(e.text[:0], '{')
		for i, member := range rows.Row(row) {
			e.Key(i, member.Field.Name)
			e.cell(&member.Value)
		}
		e.Raw("}")
		if err := visit(e.text); err != nil {
			return err
		}
	}
	return nil
}

func (e *Encoder) cell(v *cell.Value) {
	switch v.Kind {
	case cell.Null:
		e.Raw("null")
	case cell.Bool:
		e.text = strconv.AppendBool(e.text, v.Bits != 0)
	case cell.Int:
		e.text = strconv.AppendInt(e.text, int64(v.Bits), 10)
	case cell.Uint:
		e.text = strconv.AppendUint(e.text, v.Bits, 10)
	case cell.Float32:
		e.float(v.Float(), 32)
	case cell.Float64:
		e.float(v.Float(), 64)
	case cell.Numeral:
		e.numeral(v.Bytes)
	case cell.Decimal, cell.Duration:
		e.numeral(v.AppendDecimal(nil))
	case cell.Text, cell.Untyped, cell.Binary:
		if v.Kind == cell.Binary && !utf8.Valid(v.Bytes) {
			e.Binary(v.Bytes)
		} else {
			e.String(v.Text())
		}
	case cell.UUID:
		e.String(fmt.Sprintf("%x-%x-%x-%x-%x", v.Bytes[:4], v.Bytes[4:6], v.Bytes[6:8], v.Bytes[8:10], v.Bytes[10:]))
	case cell.Time:
		e.Time(v.Time())
	case cell.Date:
		e.String(v.Time().Format(time.DateOnly))
	case cell.TimeOfDay:
		e.String(v.Time().Format("15:04:05.999999999"))
	case cell.List:
		e.Raw("[")
		for i := range v.List.Values {
			e.Comma(i)
			e.cell(&v.List.Values[i])
		}
		e.Raw("]")
	case cell.Other:
		e.String("<" + v.TypeName() + ">")
	}
}

// numeral keeps every digit, unless JSON has no such spelling.
func (e *Encoder) numeral(text []byte) {
	if json.Valid(text) {
		e.Raw(string(text))
		return
	}
	x, _ := spelling.PlainNumber(string(text))
	e.float(x, 64)
}
