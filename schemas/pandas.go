package schemas

import (
	"encoding/json"
	"strings"
)

// pandasIndex describes the index of the frame that a table was made from.
type pandasIndex struct {
	columns map[string]bool
	ranges  map[string]*indexRange
}

// indexRange is a RangeIndex, which exists only in the schema's metadata.
type indexRange struct {
	Name              string
	Start, Stop, Step int64
}

// readPandasIndex takes metadata that it cannot read to mean no index.
func readPandasIndex(metadata string) pandasIndex {
	index := pandasIndex{map[string]bool{}, map[string]*indexRange{}}
	var frame struct {
		Levels []json.RawMessage `json:"index_columns"`
	}
	if json.Unmarshal([]byte(metadata), &frame) != nil {
		return index
	}
	for _, level := range frame.Levels {
		var name string
		var numbers indexRange
		if json.Unmarshal(level, &name) == nil {
			index.columns[name] = true
		} else if json.Unmarshal(level, &numbers) == nil && numbers.Step != 0 {
			index.ranges[numbers.Name] = &numbers
		}
	}
	return index
}

func (p pandasIndex) named(name string) *indexRange {
	if name == "" {
		return nil
	}
	return p.ranges[name]
}

func (p pandasIndex) holds(column string) bool {
	return p.columns[column] || (strings.HasPrefix(column, "__index_level_") && strings.HasSuffix(column, "__"))
}

// at fails if the table was sliced, which leaves the metadata as it was.
func (n *indexRange) at(r *row) (int64, *Rejection) {
	span := n.Stop - n.Start
	length := span / n.Step
	if span%n.Step != 0 {
		length++
	}
	if length != int64(r.decoder.rows) {
		return 0, Reject(ReasonSchema, "%s is a pandas range index of %d rows, but the record has %d; make it a column with reset_index()", n.Name, length, r.decoder.rows)
	}
	return n.Start + n.Step*int64(r.number), nil
}
