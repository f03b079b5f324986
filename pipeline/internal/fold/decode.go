package fold

import (
	"context"
	"runtime"
	"unique"
	"unsafe"

	"github.com/fedstreamer/streamer/internal/format/firstreading"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// largeExpansion is the size from which one decompressed record is freed before
// the next is made.
const largeExpansion = 32 << 20

// decodedValue is the value that the decoder is on, as the cut.Rows of a judge.
type decodedValue struct {
	decoder Decoder
	id      valueID
	rows    int
	arrival cut.Arrival
	update  schemas.Update

	// times has the event times of the rows from timesFrom on.
	times     []int64
	timesFrom int

	siteMaxRun  int
	runsAllowed bool
	// noRunsBefore is the end of a run that failed, whose rows now go one by one.
	noRunsBefore int
}

type valueID struct {
	partition unique.Handle[sources.Partition]
	offset    int64
	data      *byte
}

// decode makes a value's rows readable. It costs nothing for the value that the
// decoder is on, whose rows may fall in many rounds.
func (f *Folder) decode(at ledger.Position, key, value []byte, timestamp int64) (rows int, err error) {
	v, id := &f.value, valueID{at.Partition, at.Offset, unsafe.SliceData(value)}
	v.noRunsBefore = 0
	if id == v.id {
		return v.rows, nil
	}
	v.id, v.times = valueID{}, v.times[:0]
	if v.decoder.Decompressed() >= largeExpansion {
		if err := f.freeExpansion(); err != nil {
			return 0, err
		}
	}
	if f.reading.First && at.Chunks == nil {
		if value, err = firstreading.Convert(value, &f.reading, f.limits == noLimits); err != nil {
			return 0, err
		}
		f.Retire(len(value), nil)
	}
	if f.reading.RecordTime {
		v.decoder.SetTimestamp(timestamp)
	}
	if v.rows, err = v.decoder.Decode(key, value); err != nil {
		return 0, err
	}
	v.id = id
	return v.rows, nil
}

func (f *Folder) decodeChunked(ctx context.Context, at ledger.Position) (rows int, err error) {
	if at.Chunks.Size > schemas.MaxRecordSize {
		return 0, schemas.Reject(schemas.ReasonTooLarge, "the chunks hold %d bytes, and the limit is %d", at.Chunks.Size, int64(schemas.MaxRecordSize))
	}
	joined, err := f.rereader.Joined(ctx, at, f.limits.Plausible)
	if err != nil {
		return 0, err
	}
	if rows, err = f.decode(at, joined.Key, joined.Value, joined.Timestamp); err != nil {
		f.rereader.Drop(at)
	}
	return rows, err
}

// freeExpansion collects at once, because the collector's own pace would let about
// four large records pile up.
func (f *Folder) freeExpansion() error {
	if err := f.Flush(); err != nil {
		return err
	}
	// The decoder lets go of the last record before it refuses an empty one.
	_, _ = f.value.decoder.Decode(nil, nil)
	f.value.update = schemas.Update{}
	runtime.GC()
	return nil
}

func (v *decodedValue) Row(i int) (*schemas.Update, error) {
	return &v.update, v.decoder.Row(i, &v.update)
}

func (v *decodedValue) Times(first, end int) []int64 {
	if first < v.timesFrom || first >= v.timesFrom+len(v.times) {
		if v.times == nil {
			v.times = make([]int64, schemas.MaxRun)
		}
		v.times, v.timesFrom = v.times[:min(end-first, schemas.MaxRun)], first
		v.decoder.Times(first, v.times)
	}
	return v.times[first-v.timesFrom : min(end-v.timesFrom, len(v.times))]
}

func (v *decodedValue) MaxRun(first int) int {
	if !v.runsAllowed || first < v.noRunsBefore {
		return 1
	}
	return v.siteMaxRun
}

func (v *decodedValue) Run(first, limit int) int {
	if limit == 1 || v.MaxRun(first) == 1 {
		return 1
	}
	// A bad first row gives 1, and is rejected when it is read alone.
	size, _ := v.decoder.Run(first, limit, &v.update)
	return size
}

// run gives an update that holds several rows.
func (v *decodedValue) run(first, size int) (*schemas.Update, error) {
	_, err := v.decoder.Run(first, size, &v.update)
	return &v.update, err
}

func (v *decodedValue) Arrival() cut.Arrival { return v.arrival }

func (v *decodedValue) HasUpdateIDs() bool { return v.decoder.HasUpdateIDs() }
