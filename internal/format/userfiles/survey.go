package userfiles

import (
	"io"
	"math"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/schemas"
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
	s := surveyor{Survey: Survey{RoundRows: map[int64]int{}}, byName: map[string]*ColumnSurvey{}, decoder: schemas.NewDecoder()}
	s.decoder.SetTabular(true)
	return &s.Survey, Convert(r, name, columns, s.add)
}

type surveyor struct {
	Survey
	byName  map[string]*ColumnSurvey
	reader  arrowipc.Reader
	decoder *schemas.Decoder
}

func (s *surveyor) add(record []byte) error {
	s.reader.Scratch.Reset()
	if err := s.reader.Open(record); err != nil || s.reader.Rows() == 0 {
		return err
	}
	sources, err := s.reader.Schema().Columns()
	if err != nil {
		return err
	}
	s.Rows += s.reader.Rows()
	for _, source := range sources {
		c := s.byName[source.Name]
		if c == nil {
			c = &ColumnSurvey{Name: source.Name, distinct: map[string]bool{}}
			s.Columns, s.byName[source.Name] = append(s.Columns, c), c
		}
		for row := range s.reader.Rows() {
			if a, i, err := source.Locate(s.reader.Row(row)); err == nil && a != nil {
				s.addCell(c, a, i)
			}
		}
	}
	return s.addTimes(record)
}

func (s *surveyor) addCell(c *ColumnSurvey, a *arrowipc.Array, i int) {
	switch field := a.Field; {
	case field.Kind == arrowipc.Instant:
		c.Dates++
	case field.IsList() && !field.Innermost().Text:
		c.Lists++
	case field.IsNumber() || field.Kind == arrowipc.Bool:
		c.Numbers++
		if x := a.Float(i); c.Name == roundName && x == math.Trunc(x) && math.Abs(x) < exactLimit {
			if round := int64(x); len(s.RoundRows) < maxTracked || s.RoundRows[round] > 0 {
				s.RoundRows[round]++
			}
		}
	case field.IsBytes():
		text, _ := a.Bytes(i)
		if len(c.distinct) < maxTracked && len(text) <= maxNameLength {
			c.distinct[string(text)] = true
		}
		// Reading a date is slow, and the first hundred cells tell.
		if c.Texts+c.Dates >= 100 && c.Dates > c.Texts || c.Texts+c.Dates < 100 && isDate(string(text)) {
			c.Dates++
		} else {
			c.Texts++
		}
	}
}

func isDate(text string) bool {
	cell, ambiguous := new(dateReader).read(text)
	return ambiguous != nil || cell.kind == timeKind
}

func (s *surveyor) addTimes(record []byte) error {
	s.decoder.Recycle()
	rows, err := s.decoder.Decode(nil, record)
	if err != nil {
		return err
	}
	times := make([]int64, rows)
	s.decoder.Times(0, times)
	for _, milliseconds := range times {
		if milliseconds == schemas.NoTime {
			continue
		}
		t := time.UnixMilli(milliseconds).UTC()
		if s.First.IsZero() || t.Before(s.First) {
			s.First = t
		}
		if t.After(s.Last) {
			s.Last = t
		}
		s.Disorder = max(s.Disorder, s.Last.Sub(t))
	}
	return nil
}
