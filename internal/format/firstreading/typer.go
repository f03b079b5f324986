package firstreading

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// sampleSize is how much of a record's start shows the order of its dates.
const sampleSize = 2 << 20

// typer renames and picks the cells of JSON rows, and gives them their types.
type typer struct {
	columns mapping
	out     batcher
	dates   dateReader

	// The plan for the last row's names.
	inputs, outputs []string
	picks           []pick

	sample  []row
	sampled int
}

func (t *typer) add(r row) (err error) {
	if t.picks == nil || !slices.Equal(r.names, t.inputs) {
		if t.picks, err = t.columns.plan(r.names, true); err != nil {
			return err
		}
		t.inputs, t.outputs = r.names, nil
		for _, pick := range t.picks {
			t.outputs = append(t.outputs, pick.name)
		}
	}
	picked := row{t.outputs, make([]value, len(t.picks))}
	for i, pick := range t.picks {
		picked.cells[i] = r.cells[pick.from]
	}
	if t.sampled >= sampleSize {
		return t.pass(picked)
	}
	t.sample = append(t.sample, picked)
	t.sampled += 8
	for i, name := range picked.names {
		t.sampled += picked.cells[i].size()
		if name == timeName {
			t.dates.learn(picked.cells[i].text)
		}
	}
	if t.sampled >= sampleSize {
		return t.settle()
	}
	return nil
}

func (t *typer) settle() error {
	for _, r := range t.sample {
		if err := t.pass(r); err != nil {
			return err
		}
	}
	t.sample = nil
	return nil
}

func (t *typer) pass(r row) error {
	for i, name := range r.names {
		if err := t.typeCell(name, &r.cells[i]); err != nil {
			return unfit("column %q: %w", name, err)
		}
	}
	return t.out.add(r)
}

func (t *typer) typeCell(name string, cell *value) (err error) {
	switch {
	case name == clientIDName || name == updateIDName:
		*cell = idOf(*cell)
	case cell.kind != textKind:
	case name == timeName:
		*cell, err = t.dates.read(cell.text)
	case name == roundName || name == weightName:
		*cell, err = t.read(strings.TrimSpace(cell.text))
	case strings.HasPrefix(name, "metrics/") || strings.HasPrefix(name, "model/"):
		if number, ok := plainNumber(strings.TrimSpace(cell.text)); ok {
			*cell = number
		}
	}
	return err
}

// idOf gives ids one type, since 7 and "7" are one client.
func idOf(cell value) value {
	x, isNumber := cell.number()
	switch {
	case isNumber && cell.kind == intKind:
		return textValue(strconv.FormatInt(int64(cell.bits), 10))
	case isNumber && cell.kind == floatKind && x == math.Trunc(x) && math.Abs(x) < exactLimit:
		return textValue(strconv.FormatInt(int64(x), 10))
	default:
		return cell
	}
}

// read types a round or a weight that is text.
func (t *typer) read(text string) (value, error) {
	if number, ok := readNumeral(text); ok {
		decimal := map[string]marks{"point": pointMark, "comma": commaMark}[t.columns.Decimal]
		switch {
		case number.grouped == nil, decimal == number.mark, decimal == 0 && number.mark == pointMark:
			return number.value, nil
		case decimal != 0:
			return floatValue(*number.grouped), nil
		default:
			return value{}, fmt.Errorf("%s may have decimals or thousands; set source.columns.decimal to point or comma", text)
		}
	}
	if truth, ok := readBool(text); ok {
		return boolValue(truth), nil
	}
	if isMissing(text) {
		return value{}, nil
	}
	return textValue(text), nil
}

// batcher gathers rows into a record.
type batcher struct {
	limits  valueLimits
	columns []*batchColumn
	byName  map[string]*batchColumn
	rows    int
}

type batchColumn struct {
	*column
	kind  kind
	depth uint8
}

func (b *batcher) add(r row) error {
	width := len(b.columns)
	for i, name := range r.names {
		switch cell, c := &r.cells[i], b.byName[name]; {
		case cell.kind == nullKind:
		case c == nil:
			width++
		case c.kind != cell.kind || c.depth != cell.depth:
			return unfit("column %s changes its type from row to row", arrowipc.Quote(name))
		}
	}
	switch {
	case (b.rows+1)*width > b.limits.cells:
		return tooLarge("the rows have more than %d cells", b.limits.cells)
	case width > b.limits.columns:
		return tooLarge("the rows have more than %d columns", b.limits.columns)
	}
	b.append(r)
	return nil
}

func (b *batcher) append(r row) {
	if b.byName == nil {
		b.byName = map[string]*batchColumn{}
	}
	for i, name := range r.names {
		cell := &r.cells[i]
		if cell.kind == nullKind {
			continue
		}
		c := b.byName[name]
		if c == nil {
			c = &batchColumn{columnFor(name, cell), cell.kind, cell.depth}
			b.columns, b.byName[name] = append(b.columns, c), c
			for range b.rows {
				c.addNull()
			}
		}
		c.add(cell)
	}
	b.rows++
	for _, c := range b.columns {
		if c.length < b.rows {
			c.addNull()
		}
	}
}

func (b *batcher) write() ([]byte, error) {
	if b.rows == 0 {
		return nil, errors.New("the JSON has no rows")
	}
	var columns []*column
	for _, c := range b.columns {
		columns = append(columns, c.column)
	}
	return writeRecord(columns, b.rows, nil)
}
