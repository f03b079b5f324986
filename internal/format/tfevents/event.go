// Package tfevents writes the event files that TensorBoard reads.
package tfevents

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/fedstreamer/streamer/internal/format/tfproto"
	"github.com/fedstreamer/streamer/schemas"
)

// Field numbers of tensorflow/core/util/event.proto and framework/summary.proto.
const (
	eventWallTime    = 1
	eventStep        = 2
	eventFileVersion = 3
	eventSummary     = 5

	summaryValue = 1

	valueTag       = 1
	valueScalar    = 2
	valueHistogram = 5

	histogramMin     = 1
	histogramMax     = 2
	histogramCount   = 3
	histogramSum     = 4
	histogramSquares = 5
	histogramLimits  = 6
	histogramBuckets = 7
)

const bucketCount = 30

// Summary collects the values of one step.
type Summary struct{ values tfproto.Message }

// Add makes a float32 scalar of a tensor of rank 0, and a histogram of any other.
func (s *Summary) Add(tag string, tensor schemas.Tensor) {
	value := tfproto.Message{}.Text(valueTag, tag)
	if len(tensor.Shape) == 0 {
		value = value.Fixed32(valueScalar, math.Float32bits(float32(tensor.Float(0))))
	} else {
		value = value.Bytes(valueHistogram, histogram(tensor))
	}
	s.values = s.values.Bytes(summaryValue, value)
}

// AppendStart adds the record that opens a file.
func AppendStart(file []byte, at time.Time) []byte {
	return appendRecord(file, event(at).Text(eventFileVersion, "brain.Event:2"))
}

// AppendStep adds a step as one record, so a crash leaves all of it or none.
func AppendStep(file []byte, at time.Time, step int64, summary Summary) []byte {
	return appendRecord(file, event(at).Int(eventStep, step).Bytes(eventSummary, summary.values))
}

func event(at time.Time) tfproto.Message {
	return tfproto.Message{}.Double(eventWallTime, float64(at.UnixMicro())/1e6)
}

// histogram counts the finite elements in buckets of equal width.
func histogram(tensor schemas.Tensor) tfproto.Message {
	finite := func(yield func(float64) bool) {
		for i := range tensor.Len() {
			if x := tensor.Float(i); math.Abs(x) <= math.MaxFloat64 && !yield(x) {
				return
			}
		}
	}
	low, high := math.Inf(1), math.Inf(-1)
	var count, sum, squares float64
	for x := range finite {
		low, high = min(low, x), max(high, x)
		count, sum, squares = count+1, sum+x, squares+float64(x*x)
	}
	if count == 0 {
		low, high = 0, 0
	}
	limits, buckets := []float64{high}, []float64{count}
	// Halves keep the widest range from overflowing.
	if halfRange := high/2 - low/2; halfRange > 0 {
		limits, buckets = make([]float64, bucketCount), make([]float64, bucketCount)
		for i := range limits {
			limits[i] = 2 * (low/2 + float64(halfRange/bucketCount*float64(i+1)))
		}
		limits[bucketCount-1] = high
		for x := range finite {
			buckets[min(int((x/2-low/2)/halfRange*bucketCount), bucketCount-1)]++
		}
	}
	return tfproto.Message{}.Double(histogramMin, low).Double(histogramMax, high).
		Double(histogramCount, count).Double(histogramSum, sum).Double(histogramSquares, squares).
		Doubles(histogramLimits, limits).Doubles(histogramBuckets, buckets)
}

// A record is a length, its checksum, an event and its checksum.
const (
	lengthSize   = 8
	checksumSize = 4
	headSize     = lengthSize + checksumSize
)

func appendRecord(file, event []byte) []byte {
	return appendChecked(appendChecked(file, binary.LittleEndian.AppendUint64(nil, uint64(len(event)))), event)
}

func appendChecked(file, data []byte) []byte {
	return binary.LittleEndian.AppendUint32(append(file, data...), tfproto.Checksum(data))
}

// isChecked reports whether data ends in the checksum of the rest.
func isChecked(data []byte) bool {
	end := len(data) - checksumSize
	return tfproto.Checksum(data[:end]) == binary.LittleEndian.Uint32(data[end:])
}

// Steps lists the steps in a file. Whole is the file's length without a last
// record that a crash cut short. Damage anywhere else is an error.
func Steps(file []byte) (steps []int64, whole int, err error) {
	// A power cut can leave zeros in place of what was being written.
	beforeZeros := len(bytes.TrimRight(file, "\x00"))
	for {
		rest, written := file[whole:], beforeZeros-whole
		if written <= headSize {
			return steps, whole, nil
		}
		damaged := func() error { return fmt.Errorf("the record at byte %d is damaged", whole) }
		if !isChecked(rest[:headSize]) {
			return nil, 0, damaged()
		}
		length := binary.LittleEndian.Uint64(rest)
		if length > uint64(len(rest)) || int(length) > len(rest)-headSize-checksumSize {
			return steps, whole, nil
		}
		end := headSize + int(length) + checksumSize
		if !isChecked(rest[headSize:end]) {
			if written <= end {
				return steps, whole, nil
			}
			return nil, 0, damaged()
		}
		fields, err := tfproto.Parse(rest[headSize : end-checksumSize])
		if err != nil {
			return nil, 0, damaged()
		}
		if len(fields[eventSummary]) > 0 {
			steps = append(steps, int64(fields.One(eventStep).Number))
		}
		whole += end
	}
}
