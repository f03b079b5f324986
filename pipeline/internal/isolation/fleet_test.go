package isolation

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/sources"
)

var regions = []string{"north", "south", "east"}

// The first devices of the sound fleet each have a habit.
const (
	// early sends a round ahead, and so each round's deadline starts as it opens.
	early = iota
	resending
	straggling
	chunking
	writingJSON
	compressing
	soundDevices = 15
)

// soundFleet sends a row from each device in each period. It serves as an update
// for training and as a row for queries.
func soundFleet(t *testing.T, random *rand.Rand) (fleet []sending) {
	for p := range periods {
		for device := range soundDevices {
			at := time.Duration(p)*period + time.Second + within(random, 6*time.Second)
			if p == 0 && device == soundDevices-1 {
				at = 0
			}
			name, partition := fmt.Sprint("d", device, " in period ", p), int32(device%partitions)
			row := rowtest.Row{
				"client_id": fmt.Sprint("d", device), "update_id": name, "round": p + 1, "weight": 1 + random.IntN(9),
				"time": began.Add(at), "region": regions[device%len(regions)], "w": float64(random.IntN(16)) / 16,
			}
			switch {
			case device == early:
				row["round"], row["time"] = p+2, began.Add(at+period)
			case device == straggling && p == periods-1:
				row["round"], row["time"] = 1, began
			}
			record := sources.Record{Key: []byte(row["client_id"].(string)), Value: rowtest.Encode(t, row)}
			switch device {
			case resending:
				fleet = append(fleet, sending{name + " again", at + time.Second, partition, record})
			case chunking:
				chunks := split(record, name, 2)
				fleet = append(fleet, sending{name + ", first chunk", at - time.Second/2, partition, chunks[0]})
				record, at = chunks[1], time.Duration(p+1)*period-time.Second
			case writingJSON:
				row["time"] = began.Add(at).UnixMilli()
				record.Value = toJSON(t, row)
			case compressing:
				record.Value = rowtest.Compress(t, ipc.WithZstd(), record.Value)
			}
			fleet = append(fleet, sending{name, at, partition, record})
		}
	}
	return fleet
}

func toJSON(t *testing.T, value any) []byte {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return data
}

func split(whole sources.Record, id string, count int) (chunks []sources.Record) {
	data := whole.Value
	info := chunk.Info{ID: id, Count: count, CRC: chunk.Checksum(data)}
	for i := range count {
		info.Index = i + 1
		chunks = append(chunks, sources.Record{Key: whole.Key, Value: data[i*len(data)/count : (i+1)*len(data)/count], Headers: info.Headers()})
	}
	return chunks
}
