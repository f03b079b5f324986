package replayreport

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/csvtable"
	"github.com/fedstreamer/streamer/pipeline/replay"
)

// change is a replay.Change with its place, in the form that JSON has.
type change struct {
	Round       int64          `json:"round,omitempty"`
	TrialRound  int64          `json:"trial_round,omitempty"`
	WindowStart string         `json:"window_start,omitempty"`
	WindowEnd   string         `json:"window_end,omitempty"`
	Kind        string         `json:"kind"`
	Leaf        string         `json:"leaf,omitempty"`
	Column      string         `json:"column,omitempty"`
	Group       map[string]any `json:"group,omitzero"`
	Values      []valuePair    `json:"values,omitempty"`
	Elements    int            `json:"elements,omitempty"`
	Size        int            `json:"size,omitempty"`

	// group is Group as text, with its columns in order.
	group string
}

type valuePair struct {
	Name       string `json:"name,omitempty"`
	Production any    `json:"production"`
	Trial      any    `json:"trial"`
}

// changesOf starts with a change that has no leaf if only one side has the result.
func changesOf(result replay.Result) (all []change) {
	if !result.Differs() && result.Changes == nil {
		return nil
	}
	place := change{Round: result.Round, TrialRound: result.TrialRound}
	if window := result.Window; window != (replay.Window{}) {
		place.WindowStart, place.WindowEnd = window.Start.Format(time.RFC3339Nano), window.End.Format(time.RFC3339Nano)
	}
	if result.Round == 0 {
		all = append(all, place.with(replay.Change{Kind: replay.Added}))
	} else if result.TrialRound == 0 {
		all = append(all, place.with(replay.Change{Kind: replay.Removed}))
	}
	for _, found := range result.Changes {
		all = append(all, place.with(found))
	}
	return all
}

func (c change) with(found replay.Change) change {
	c.Kind, c.Leaf, c.Column, c.Elements, c.Size = found.Kind, found.Leaf, found.Column, found.Elements, found.Size
	if found.Group != nil {
		c.Group = map[string]any{}
	}
	for _, cell := range found.Group {
		c.Group[cell.Column] = forJSON(cell.Value)
		c.group = strings.TrimSpace(c.group + " " + cell.Column + "=" + spell(cell.Value))
	}
	for _, pair := range found.Values {
		c.Values = append(c.Values, valuePair{pair.Name, forJSON(pair.Production), forJSON(pair.Trial)})
	}
	return c
}

// forJSON spells the numbers that JSON cannot hold.
func forJSON(value any) any {
	if number, is := value.(float64); is && finite(number) == nil {
		return float(number)
	}
	return value
}

func spell(value any) string {
	switch value := value.(type) {
	case nil:
		return "null"
	case string:
		return strconv.Quote(value)
	default:
		return fmt.Sprint(value)
	}
}

func (c change) heading() string {
	if c.WindowStart != "" {
		return fmt.Sprintf("Window %s to %s", c.WindowStart, c.WindowEnd)
	}
	return fmt.Sprint("Round ", max(c.Round, c.TrialRound))
}

var (
	signs = map[string]string{replay.Added: "+", replay.Removed: "-", replay.Changed: "~"}
	sides = map[string]string{replay.Added: "only in the trial", replay.Removed: "only in production"}
)

func (c change) line() string {
	var values []string
	for _, pair := range c.Values {
		text := spell(pair.Production) + " → " + spell(pair.Trial)
		switch c.Kind {
		case replay.Added:
			text = spell(pair.Trial)
		case replay.Removed:
			text = spell(pair.Production)
		}
		values = append(values, strings.TrimSpace(pair.Name+" "+text))
	}
	detail := strings.Join(values, ", ")
	switch {
	case c.Leaf == "":
		return sides[c.Kind]
	case c.Column != "":
		detail = strings.TrimSuffix("the column "+c.Column+", "+detail, ", ")
	case c.Size > 0:
		detail = fmt.Sprintf("%d of %s, most of all %s", c.Elements, count(c.Size, "element"), detail)
	case detail == "":
		detail = sides[c.Kind]
	}
	return fmt.Sprintf("%s %s: %s", signs[c.Kind], strings.TrimSpace(c.Leaf+" "+c.group), detail)
}

var changeColumns = []string{"round", "trial_round", "window_start", "window_end", "kind", "leaf", "group", "name", "production", "trial"}

// csvRows has a row for each value.
func (c change) csvRows() (rows [][]string) {
	cell := func(value any) string {
		switch value := value.(type) {
		case nil:
			return ""
		case string:
			return csvtable.Escape(value)
		default:
			return fmt.Sprint(value)
		}
	}
	pairs := c.Values
	if pairs == nil {
		pairs = []valuePair{{Name: c.Column}}
	}
	for _, pair := range pairs {
		rows = append(rows, []string{
			integer(c.Round), integer(c.TrialRound), c.WindowStart, c.WindowEnd, c.Kind,
			cell(c.Leaf), cell(c.group), cell(pair.Name), cell(pair.Production), cell(pair.Trial),
		})
	}
	return rows
}
