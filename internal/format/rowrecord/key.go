// Package rowrecord gives the rows of a window's results as Kafka records: a key for
// each row, and its value as JSON, Arrow or Avro.
package rowrecord

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/schemas"
)

// Window has its bounds in Unix milliseconds.
type Window struct{ Start, End int64 }

// key is a record's key, which is JSON whatever the format of the value. A key that
// named a schema would change its bytes, and so its partition, with the schema.
type key struct {
	Query string         `json:"query"`
	Start time.Time      `json:"window_start"`
	End   time.Time      `json:"window_end"`
	Group map[string]any `json:"group"`
	// Repeat counts the earlier rows with the same group. Two groups read alike if one
	// has bytes that are not UTF-8, and the other has the text that spells them.
	Repeat int `json:"repeat,omitempty"`
}

// Keys gives a different key for each row of a query's table.
func Keys(query string, window Window, table schemas.Table) ([][]byte, error) {
	columns := slices.DeleteFunc(slices.Clone(table.Columns), func(c schemas.TableColumn) bool { return !c.Key })
	k := key{Query: query, Start: time.UnixMilli(window.Start).UTC(), End: time.UnixMilli(window.End).UTC(), Group: map[string]any{}}
	keys, seen := make([][]byte, table.Rows()), make(map[string]int, table.Rows())
	for row := range keys {
		for _, column := range columns {
			k.Group[column.Name] = column.Values[row]
		}
		k.Repeat = 0
		first, err := json.Marshal(k)
		if err != nil {
			return nil, err
		}
		keys[row] = first
		if k.Repeat = seen[string(first)]; k.Repeat > 0 {
			// It has just been encoded, but for a number.
			keys[row], _ = json.Marshal(k)
		}
		seen[string(first)]++
	}
	return keys, nil
}

// WindowOf reads the window in a key that Keys made.
func WindowOf(encoded []byte) (_ Window, ok bool) {
	var k key
	if json.Unmarshal(encoded, &k) != nil || k.Group == nil {
		return Window{}, false
	}
	return Window{k.Start.UnixMilli(), k.End.UnixMilli()}, true
}
