package userfiles

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// sampleSize is how much of a file's start shows its conventions.
const sampleSize = 2 << 20

// typer renames and picks the cells of rows, and gives them their types. It
// holds back the first rows, to learn what each column is and how the file
// writes numbers and dates.
type typer struct {
	columns Columns
	out     *batcher
	// delimiter is that of a CSV file.
	delimiter byte

	// The plan for the last row's names.
	inputs, outputs []string
	picks           []pick

	sample  []row
	sampled int
	settled bool
	habits  map[string]*habit
	marks   marks
	dates   dateReader
}

// habit is what the sample shows of a CSV column.
type habit struct {
	// numbers includes bools and lists.
	numbers, bools, texts int
	marks                 marks
	declaredText          bool
}

func (h *habit) isText() bool { return h.declaredText || h.texts > h.numbers }

// asText keeps a cell as written, but for a spreadsheet's TRUE, and for NA among numbers.
func (h *habit) asText(text string) value {
	if truth, ok := readBool(text); ok && h.bools == h.numbers && h.texts == 0 {
		return textValue(strconv.FormatBool(truth))
	}
	if h.numbers > 0 && h.texts == 0 && isMissing(text) {
		return value{}
	}
	return textValue(text)
}

func newTyper(columns Columns, out *batcher) *typer {
	return &typer{columns: columns, out: out, habits: map[string]*habit{}, dates: dateReader{order: columns.DateOrder}}
}

func (t *typer) add(r row) error {
	if t.picks == nil || !slices.Equal(r.names, t.inputs) {
		picks, err := t.columns.plan(r.names, true)
		if err != nil {
			return atLine(r.line, err)
		}
		// Once a row has shown the names to be right, others may lack them.
		t.inputs, t.outputs, t.picks, t.columns.lenient = r.names, nil, picks, true
		for _, pick := range picks {
			t.outputs = append(t.outputs, pick.name)
		}
	}
	picked := row{r.line, t.outputs, make([]value, len(t.picks))}
	for i, pick := range t.picks {
		picked.cells[i] = r.cells[pick.from]
	}
	if t.settled {
		return t.pass(picked)
	}
	t.learn(picked)
	if t.sampled >= sampleSize {
		return t.settle()
	}
	return nil
}

func atLine(line int, err error) error {
	if line == 0 {
		return err
	}
	return fmt.Errorf("line %d: %w", line, err)
}

func (t *typer) habit(name string) *habit {
	h := t.habits[name]
	if h == nil {
		h = &habit{declaredText: name == clientIDName || name == updateIDName || slices.Contains(t.columns.Text, name)}
		t.habits[name] = h
	}
	return h
}

func (t *typer) learn(r row) {
	t.sample = append(t.sample, r)
	t.sampled += 8
	for i, name := range r.names {
		cell := &r.cells[i]
		t.sampled += cell.size()
		if name == timeName {
			t.dates.learn(cell.text)
			t.dates.learnDays(cell)
		}
		if cell.kind != rawKind || isMissing(cell.text) {
			continue
		}
		h := t.habit(name)
		if number, ok := readNumeral(cell.text); ok {
			h.numbers++
			h.marks |= number.shows
		} else if _, isBool := readBool(cell.text); isBool {
			h.numbers++
			h.bools++
		} else if startsList(cell.text) {
			h.numbers++
		} else if !isPadded(cell.text) {
			h.texts++
		} else {
			// 007 marks a column of codes even among many that look like numbers.
			h.texts += 10
		}
	}
}

func (t *typer) settle() error {
	t.settled = true
	for _, h := range t.habits {
		if !h.isText() {
			t.marks |= h.marks
		}
	}
	for _, r := range t.sample {
		if err := t.pass(r); err != nil {
			return err
		}
	}
	t.sample = nil
	return nil
}

func (t *typer) finish() error {
	if !t.settled {
		if err := t.settle(); err != nil {
			return err
		}
	}
	return t.out.flush()
}

func (t *typer) pass(r row) error {
	for i, name := range r.names {
		if err := t.typeCell(name, &r.cells[i]); err != nil {
			return atLine(r.line, unfit("column %q: %w", name, err))
		}
	}
	return t.out.add(r)
}

func (t *typer) typeCell(name string, cell *value) (err error) {
	switch isText := cell.kind == rawKind || cell.kind == textKind; {
	case name == clientIDName || name == updateIDName:
		*cell = idOf(*cell)
	case !isText:
	case name == timeName:
		*cell, err = t.dates.read(cell.text)
	case name == roundName || name == weightName:
		*cell, err = t.read(strings.TrimSpace(cell.text), t.habit(name))
	case cell.kind == textKind && t.needsNumber(name):
		if number, ok := plainNumber(strings.TrimSpace(cell.text)); ok {
			*cell = number
		}
	case cell.kind == textKind:
	case t.habit(name).isText():
		*cell = t.habit(name).asText(cell.text)
	default:
		*cell, err = t.read(cell.text, t.habit(name))
	}
	return err
}

// needsNumber tells where JSON's "1.5" can only mean the number.
func (t *typer) needsNumber(name string) bool {
	return strings.HasPrefix(name, "metrics/") || strings.HasPrefix(name, "model/") ||
		(slices.Contains(t.columns.Names, name) && !slices.Contains(t.columns.Text, name))
}

// idOf gives ids one type, since 7 and "7" are one client.
func idOf(cell value) value {
	x, isNumber := cell.number()
	switch {
	case cell.kind == rawKind:
		return textValue(cell.text)
	case isNumber && cell.kind == intKind:
		return textValue(strconv.FormatInt(int64(cell.bits), 10))
	case isNumber && cell.kind == floatKind && x == math.Trunc(x) && math.Abs(x) < exactLimit:
		return textValue(strconv.FormatInt(int64(x), 10))
	default:
		return cell
	}
}

// read types a cell of a column that is not known to be text.
func (t *typer) read(text string, h *habit) (value, error) {
	if number, ok := readNumeral(text); ok {
		if number.grouped == nil {
			return number.value, nil
		}
		switch t.decimalMark(h, number.mark) {
		case number.mark:
			return number.value, nil
		case pointMark, commaMark:
			return floatValue(*number.grouped), nil
		default:
			return value{}, fmt.Errorf("%s may have decimals or thousands; set source.columns.decimal to point or comma", text)
		}
	}
	if truth, ok := readBool(text); ok {
		return boolValue(truth), nil
	}
	switch {
	case isMissing(text):
		return value{}, nil
	case startsList(text):
		return readList(text), nil
	case h.numbers == 0:
		return textValue(text), nil
	default:
		return misfitValue(text), nil
	}
}

// decimalMark decides a number, such as 1,234, whose mark could be either. It
// gives neither or both if nothing tells.
func (t *typer) decimalMark(h *habit, mark marks) marks {
	switch {
	case t.columns.Decimal == "point":
		return pointMark
	case t.columns.Decimal == "comma":
		return commaMark
	case h.marks != 0:
		return h.marks
	case mark == pointMark && t.delimiter != ';' && t.marks&commaMark == 0:
		return pointMark
	case mark == pointMark && t.delimiter == ',':
		// A quoted "1,5" elsewhere is too little to make 1.234 a thousand.
		return t.marks & pointMark
	default:
		return cmp.Or(t.marks, pointMark|commaMark)
	}
}
