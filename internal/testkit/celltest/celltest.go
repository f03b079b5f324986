// Package celltest spells a decoder's rows for tests.
package celltest

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// Wanting gives rows that read only some top-level fields.
func Wanting(names ...string) *cell.Rows {
	return &cell.Rows{Wants: func(name string) bool {
		top, _, _ := strings.Cut(name, "/")
		return slices.Contains(names, top)
	}}
}

// Spell gives each row as name=value for each cell that is not null.
func Spell(rows *cell.Rows) (spelled []string) {
	for row := range rows.Len() {
		var cells []string
		for _, c := range rows.Row(row) {
			if c.Kind != cell.Null {
				cells = append(cells, c.Field.Name+"="+value(&c.Value))
			}
		}
		spelled = append(spelled, strings.Join(cells, " "))
	}
	return spelled
}

func value(v *cell.Value) string {
	switch v.Kind {
	case cell.Bool:
		return fmt.Sprint(v.Bits == 1)
	case cell.Int:
		return fmt.Sprint(int64(v.Bits))
	case cell.Uint:
		return fmt.Sprint(v.Bits)
	case cell.Float32, cell.Float64:
		return fmt.Sprint(v.Float())
	case cell.Decimal, cell.Duration:
		return string(v.AppendDecimal(nil))
	case cell.Numeral:
		return v.Text()
	case cell.Text:
		return "'" + v.Text() + "'"
	case cell.Binary, cell.UUID:
		return fmt.Sprintf("%s(%x)", v.TypeName(), v.Bytes)
	case cell.Time:
		return v.Time().Format(time.RFC3339Nano)
	case cell.TimeOfDay:
		return v.Time().Format("15:04:05.999999999")
	case cell.Date:
		return v.Time().Format(time.DateOnly)
	case cell.List:
		return list(v.List)
	default:
		return "<" + v.TypeName() + ">"
	}
}

func list(items *cell.Items) string {
	var numbers []any
	for _, word := range items.Words {
		switch items.Kind {
		case cell.Int:
			numbers = append(numbers, int64(word))
		case cell.Float32, cell.Float64:
			numbers = append(numbers, math.Float64frombits(word))
		}
	}
	return fmt.Sprintf("%v%v", items.Shape, numbers)
}
