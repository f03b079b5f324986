package userfiles

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/reading"
)

// rangeIndex is a column of evenly spaced integers, which pandas stores only in its metadata.
type rangeIndex struct {
	Name              string
	Start, Stop, Step int64
}

// namedRange gives nil if the frame has no such index, or that has no name.
func namedRange(metadata string) *rangeIndex {
	var frame struct {
		Levels []rangeIndex `json:"index_columns"`
	}
	if json.Unmarshal([]byte(metadata), &frame) != nil || len(frame.Levels) != 1 || frame.Levels[0].Name == "" || frame.Levels[0].Step == 0 {
		return nil
	}
	return &frame.Levels[0]
}

func (r *rangeIndex) length() int64 {
	return (r.Stop - r.Start + r.Step - max(-1, min(r.Step, 1))) / r.Step
}

// planIndex decides, by the first part, what becomes of an index that is read.
func (c *arrowCutter) planIndex() {
	schema, columns := c.reader.Schema(), c.out.columns
	index := namedRange(schema.Pandas)
	if index == nil || slices.ContainsFunc(schema.Fields, func(f *arrowipc.Field) bool { return f.Name == index.Name }) {
		return
	}
	// The decoder finds these in the metadata of a record that has all the rows.
	isKnown := slices.Contains([]string{clientIDName, roundName, columns.ClientID, columns.Round}, index.Name)
	names := []string{index.Name}
	isQueried := slices.ContainsFunc(columns.Names, func(name string) bool { return reading.NewHeader(names, true).Find(name) == 0 })
	switch {
	case isKnown && !isQueried && index.length() == int64(c.reader.Rows()):
		c.keepsIndex = true
	case isQueried || len(columns.roles(names)) > 0:
		c.index = index
	}
}

// finish refuses the index of a table that was sliced, which leaves the metadata as it was.
func (c *arrowCutter) finish() error {
	if c.index != nil && c.rows > 0 && c.index.length() != int64(c.rows) {
		return fmt.Errorf("%s is a pandas range index of %d rows, but the file has %d; make it a column with reset_index()",
			arrowipc.Quote(c.index.Name), c.index.length(), c.rows)
	}
	return c.flush()
}
