package main

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
	"github.com/fedstreamer/streamer/internal/format/userfiles"
)

const (
	// mostTracked bounds the values of a column that are told apart, and longestTracked their bytes.
	mostTracked    = 1000
	longestTracked = 100
	// Reading a date is slow, and a column's first texts tell.
	textsTried = 100
)

// survey is what a file holds, under its own names.
type survey struct {
	rows    int
	columns []*columnSurvey
}

// columnSurvey counts a column's cells by what they can be.
type columnSurvey struct {
	name string
	// Numbers include bools, and times are typed or spelled.
	filled, texts, times, numbers, lists int
	// Of the times, timestamps have that type, and clocked are spelled with a time of day.
	timestamps, clocked int

	distinct map[string]bool
	// A code such as 007 makes a column text, whatever else is in it.
	hasCodes, hasZero bool
}

func (c *columnSurvey) isNumber() bool { return 2*c.numbers > c.filled && !c.hasCodes }
func (c *columnSurvey) isTime() bool   { return 2*c.times > c.filled }
func (c *columnSurvey) isList() bool   { return 2*c.lists > c.filled }
func (c *columnSurvey) isText() bool   { return 2*c.texts > c.filled || c.hasCodes }
func (c *columnSurvey) isKey() bool    { return c.isText() || c.isNumber() }

func surveyFile(path string, columns userfiles.Columns) (*survey, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	s, byName := new(survey), map[string]*columnSurvey{}
	return s, userfiles.EachRow(file, path, columns, func(names []string, cells []cell.Value, _ cell.Layout) error {
		s.rows++
		for i, name := range names {
			c := byName[name]
			if c == nil {
				c = &columnSurvey{name: strings.Clone(name), distinct: map[string]bool{}}
				s.columns, byName[c.name] = append(s.columns, c), c
			}
			c.add(&cells[i])
		}
		return nil
	})
}

func (c *columnSurvey) add(v *cell.Value) {
	switch v.Kind {
	case cell.Null:
		return
	case cell.Bool, cell.Int, cell.Uint, cell.Float32, cell.Float64, cell.Decimal, cell.Numeral, cell.Duration:
		c.numbers++
		c.hasZero = c.hasZero || v.Text() == "0" || (v.Bytes == nil && v.Bits == 0)
	case cell.Time:
		c.times++
		c.timestamps++
	case cell.Date:
		c.times++
	case cell.List:
		if slices.Contains(v.List.Shape, 0) {
			return // it could be a list of anything
		}
		if v.List.Kind != cell.Text {
			c.lists++
		}
	case cell.Untyped:
		if spelling.IsMissing(v.Text()) || v.Text() == "[]" {
			return
		}
		c.addUntyped(v.Text())
	case cell.Text:
		c.addText(v.Text())
	case cell.UUID, cell.Binary:
		c.texts++
		c.track(v.Text())
	case cell.TimeOfDay, cell.Other:
	}
	c.filled++
}

func (c *columnSurvey) addUntyped(text string) {
	_, isNumber := spelling.ReadNumeral(text)
	_, isBool := spelling.ReadBool(text)
	switch {
	case isNumber || isBool:
		c.numbers++
		c.hasZero = c.hasZero || text == "0"
		c.track(text)
	case spelling.StartsList(text):
		c.lists++
	default:
		c.hasCodes = c.hasCodes || spelling.IsPadded(text)
		c.addText(text)
	}
}

func (c *columnSurvey) addText(text string) {
	isTime := c.times > c.texts
	if c.texts+c.times < textsTried {
		// Either order shows whether it is a time.
		t, _, err := spelling.ReadTime(text, "dmy")
		if errors.Is(err, spelling.ErrOtherOrder) {
			t, _, err = spelling.ReadTime(text, "mdy")
		}
		isTime = err == nil
		if isTime && !t.Equal(t.Truncate(24*time.Hour)) {
			c.clocked++
		}
	}
	if isTime {
		c.times++
	} else {
		c.texts++
		c.track(text)
	}
}

func (c *columnSurvey) track(text string) {
	if text = text[:min(len(text), longestTracked)]; len(c.distinct) < mostTracked && !c.distinct[text] {
		c.distinct[strings.Clone(text)] = true
	}
}

// first gives the first column that suits, or nil.
func (s *survey) first(suits func(*columnSurvey) bool) *columnSurvey {
	for _, c := range s.columns {
		if suits(c) {
			return c
		}
	}
	return nil
}

// named gives the column that suits and has the earliest of the names, however it is spelled.
func (s *survey) named(suits func(*columnSurvey) bool, names ...string) *columnSurvey {
	fold := func(name string) string { return strings.ReplaceAll(spelling.Fold(name), "/", "") }
	for _, name := range names {
		if found := s.first(func(c *columnSurvey) bool { return fold(c.name) == fold(name) && suits(c) }); found != nil {
			return found
		}
	}
	return nil
}
