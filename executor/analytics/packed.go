package analytics

import "strings"

// packedSample is a device's trimmed sample in a pane of a sliding window.
type packedSample struct {
	device string
	group  rankedKey
	rows   []drawnRow
}

// pack replaces a pane's samples with lists that take a few blocks of memory. A long window
// holds millions of samples, and the garbage collector would visit several blocks for each.
func (a *accumulator) pack(r running) [][]packedSample {
	for i, s := range a.Samples {
		a.packed = append(a.packed, s.pack(r[i].query))
	}
	a.Samples = nil
	return a.packed
}

func (s samples) pack(q *query) []packedSample {
	packed := make([]packedSample, 0, len(s))
	textBytes, rowCount := 0, 0
	for device, own := range s {
		for i := range own {
			one := packedSample{device, own[i].Group, own[i].trim(q)}
			packed = append(packed, one)
			textBytes += len(device) + len(one.group.Key)
			rowCount += len(one.rows)
		}
	}
	var texts strings.Builder
	texts.Grow(textBytes)
	moved := func(text string) string {
		texts.WriteString(text)
		return texts.String()[texts.Len()-len(text):]
	}
	rows, values := make([]drawnRow, 0, rowCount), make([]float64, 0, rowCount*len(q.measures))
	for i := range packed {
		one := &packed[i]
		for _, row := range one.rows {
			values = append(values, row.Values...)
			rows = append(rows, drawnRow{row.Draw, values[len(values)-len(row.Values):]})
		}
		one.device, one.group.Key, one.rows = moved(one.device), moved(one.group.Key), rows[len(rows)-len(one.rows):]
	}
	return packed
}
