package userfiles

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// maxTracked bounds the values of a column, and the rounds, that are told apart.
const maxTracked = 10_000

// Survey is what a file holds, once its columns are renamed.
type Survey struct {
	Rows    int
	Columns []*ColumnSurvey
	// RoundRows counts the rows of each round.
	RoundRows map[int64]int
	// First and Last bound the times. Disorder is the most by which a row is
	// older than one above it.
	First, Last time.Time
	Disorder    time.Duration
}

// ColumnSurvey counts a column's cells by type.
type ColumnSurvey struct {
	Name string
	// Dates are timestamps, and texts that read as one. Numbers include bools.
	Texts, Dates, Numbers, Lists int

	distinct map[string]bool
}

// Distinct counts the different texts, up to 10,000.
func (c *ColumnSurvey) Distinct() int { return len(c.distinct) }

// Column gives the column of that name, or nil.
func (s *Survey) Column(name string) *ColumnSurvey {
	if i := slices.IndexFunc(s.Columns, func(c *ColumnSurvey) bool { return c.Name == name }); i >= 0 {
		return s.Columns[i]
	}
	return nil
}

// TakeSurvey reads a whole file as Convert does.
func TakeSurvey(r io.Reader, name string, columns Columns) (*Survey, error) {
	s := &Survey{RoundRows: map[int64]int{}}
	var planned []string
	var picks []pick
	return s, EachRow(r, name, columns, func(names []string, cells []cell.Value, layout cell.Layout) (err error) {
		if s.Rows == 0 || !slices.Equal(names, planned) {
			if picks, err = columns.plan(names); err != nil && s.Rows == 0 {
				return err
			}
			planned = names
		}
		s.Rows++
		for _, p := range picks {
			s.addCell(p.name, &cells[p.from], layout)
		}
		return nil
	})
}

func (s *Survey) addCell(name string, v *cell.Value, layout cell.Layout) {
	c := s.Column(name)
	if v.Kind == cell.Null {
		return
	} else if c == nil {
		c = &ColumnSurvey{Name: name, distinct: map[string]bool{}}
		s.Columns = append(s.Columns, c)
	}
	text := textOf(v)
	number, isNumber := spelling.ReadNumeral(text)
	_, isBool := spelling.ReadBool(text)
	t, _, err := spelling.ReadTime(text, layout.DateOrder)
	switch typed := v.Kind == cell.Text || name == clientIDName; {
	case v.Kind == cell.List && v.List.Kind != cell.Text, !typed && spelling.StartsList(text):
		c.Lists++
	case !typed && (isNumber || isBool):
		c.Numbers++
		if round := int64(number.Value); name == roundName && (len(s.RoundRows) < maxTracked || s.RoundRows[round] > 0) {
			s.RoundRows[round]++
		}
		for t = time.Unix(int64(number.Value), 0); t.Unix() >= 1e11; {
			t = time.UnixMilli(t.Unix())
		}
	case !errors.Is(err, spelling.ErrNoTime):
		c.Dates++
	case typed || !spelling.IsMissing(text):
		c.Texts++
		if len(c.distinct) < maxTracked {
			c.distinct[text] = true
		}
	}
	if name == timeName && !t.IsZero() {
		if s.First.IsZero() || t.Before(s.First) {
			s.First = t
		}
		if t.After(s.Last) {
			s.Last = t
		}
		s.Disorder = max(s.Disorder, s.Last.Sub(t))
	}
}

func textOf(v *cell.Value) string {
	switch v.Kind {
	case cell.Int, cell.Uint, cell.Bool:
		return fmt.Sprint(int64(v.Bits))
	case cell.Float32, cell.Float64:
		return fmt.Sprint(v.Float())
	case cell.Decimal:
		return string(v.AppendDecimal(nil))
	case cell.Time, cell.Date:
		return v.Time().Format(time.RFC3339Nano)
	default:
		return string(v.Bytes)
	}
}
