package schemas

import (
	"cmp"
	"math"
	"math/big"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
	"github.com/fedstreamer/streamer/internal/kernels/half"
)

// Literal is a value that a query compares cells with. Goroutines may share it.
type Literal struct {
	text string
	// exact is nil unless the literal is a number, and instant is zero unless it is a time.
	exact   *big.Rat
	number  float64
	instant time.Time
}

// NumberLiteral reads a number as Go spells it.
func NumberLiteral(text string) *Literal {
	l := &Literal{text: text, exact: new(big.Rat)}
	l.number, _ = spelling.PlainNumber(text)
	if l.number != 0 && !math.IsInf(l.number, 0) {
		l.exact.SetString(text)
	}
	return l
}

// TextLiteral is a text, which also stands for a time if it spells one after ISO 8601.
func TextLiteral(text string) *Literal {
	l := &Literal{text: text}
	l.instant, _ = spelling.ReadISO(text)
	return l
}

// Approximates reports whether comparing what Numbers or Texts gives with a literal may
// differ from comparing in the column's own type. CompareNumber and CompareText do that.
func (r *Rows) Approximates(name string, l *Literal) bool {
	if r.layout.settings.First {
		return false
	}
	if l.exact == nil {
		return !l.instant.IsZero()
	}
	q, err := r.layout.find(name)
	if err != nil || q.column == nil {
		return false
	}
	field := q.arrow()
	if field == nil || !field.IsNumber() || q.bfloat16 {
		return true
	}
	if field.Kind == arrowipc.Float {
		return field.Width < 8
	}
	return math.Abs(l.number) >= 1<<53
}

// CompareNumber orders a row's cell, which Numbers gave as a value, and a number.
func (r *Rows) CompareNumber(name string, row int, value float64, l *Literal) int {
	// No type is coarser than bfloat16, or has larger gaps near zero than float16.
	if math.Abs(value-l.number) > math.Abs(l.number)/128+0x1p-24 {
		return cmp.Compare(value, l.number)
	}
	q, _ := r.layout.find(name)
	at := r.row(row)
	v, _ := q.settled(&at, "") // Numbers has read it
	switch {
	case q.bfloat16:
		return cmp.Compare(float32(value), half.FromBFloat16(half.ToBFloat16(l.number)))
	case v.Kind == cell.Float32 && q.Field != nil && q.arrow().Width == 2:
		return cmp.Compare(float32(value), half.FromFloat16(half.ToFloat16(l.number)))
	case v.Kind == cell.Float32:
		return cmp.Compare(float32(value), float32(l.number))
	case value != l.number, v.Kind != cell.Decimal && math.Abs(value) < 1<<53:
		return cmp.Compare(value, l.number)
	}
	if exact := exactOf(v); exact != nil {
		return exact.Cmp(l.exact)
	}
	return 0
}

// CompareText orders what Texts gave and a text, as times if both are.
func (l *Literal) CompareText(text []byte) int {
	if t, isTime := spelling.ReadISO(string(text)); isTime && !l.instant.IsZero() {
		return t.Compare(l.instant)
	}
	return strings.Compare(string(text), l.text)
}

// exactOf gives an integer or a decimal with all its digits, or else nil.
func exactOf(v *cell.Value) *big.Rat {
	digits, _ := appendInteger(nil, v)
	if v.Kind == cell.Decimal {
		digits = v.AppendDecimal(nil)
	}
	exact, _ := new(big.Rat).SetString(string(digits))
	return exact
}
