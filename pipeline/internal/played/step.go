// Package played tells a pipeline that reads a played topic what production made of its
// records. Which rows were late, and when windows closed, depended on production's clock
// and on races, so the records alone could not give the same windows.
//
// The player writes steps to a topic beside the records, each before the records that it describes.
package played

import (
	"encoding/json"

	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// Version is the format that this code writes, and the newest that it reads.
const Version = 1

// Step describes the records that are sent next. It is stored as JSON. Times are Unix milliseconds.
type Step struct {
	Version int `json:"version"`
	// Play starts a play into an empty topic, and voids all earlier steps.
	Play  *Play  `json:"play,omitempty"`
	Parts []Part `json:"parts,omitempty"`
	// Releases are those that production made when it had read these records.
	Releases []Release `json:"releases,omitempty"`
	// Last says that production's log ended here, so no window lacks a record that it had.
	Last bool `json:"last,omitempty"`
}

// Release is one of production's.
type Release struct {
	cut.Order
	// Blocked lists, in order, the clients that were blocked then. An earlier revision may have counted their rows.
	Blocked []ledger.Client `json:"blocked,omitempty"`
}

// Play is what holds for all records of a play.
type Play struct {
	// Rounds and Columns are production's settings. The steps apply only under the same.
	Rounds  json.RawMessage `json:"rounds,omitempty"`
	Columns json.RawMessage `json:"columns,omitempty"`
	// Judged is the end of production's latest window. The steps say nothing of rows from then on.
	Judged int64 `json:"judged"`
	// BrokerTime says that the records' timestamps are when they reached production's log.
	BrokerTime bool `json:"broker_time,omitempty"`
}

// Part is a step's records on one partition.
type Part struct {
	Partition int32 `json:"partition"`
	// End is the offset after the last.
	End     int64     `json:"end"`
	Counted []Stretch `json:"counted,omitempty"`
}

// Stretch is consecutive records of which production counted the same rows, or left them to its rule.
type Stretch struct {
	Offset  int64 `json:"offset"`
	Records int64 `json:"records"`
	// Rows has sorted ranges that do not touch, each from a row to before another.
	Rows [][2]int `json:"rows"`
}
