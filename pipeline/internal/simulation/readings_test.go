package simulation

import (
	"bytes"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/schemas"
)

// wrongClock is so far ahead that no schedule lasts until then.
const wrongClock = 1000 * time.Hour

// newReadings gives the rows of one message for windows. Their times are out of
// order, and some are past any grace or ahead of the clock.
func (f *fleet) newReadings() (rows []update) {
	var batch update
	for range pick(f.world, 1, 1, 2, 3, 6) {
		if batch.client == "" || f.chance(0.3) {
			f.serial++
			batch = update{client: fmt.Sprint("c", f.random.IntN(f.plan.clients))}
			if f.chance(0.7) {
				batch.id = fmt.Sprint("u", f.serial)
			}
		}
		u := batch
		u.region, u.values = pick(f.world, regions...), []float64{f.random.NormFloat64()}
		u.time = time.Now().Add(pick(f.world, 0, 0, 0, 0, 0, -time.Second, -time.Second, -5*time.Second, time.Second, 3*time.Second, wrongClock))
		if f.chance(0.1) {
			u.time = u.time.Truncate(windowLength)
		}
		if f.chance(0.03) {
			u.time, u.flaw = time.Time{}, schemas.ReasonSchema
		}
		rows = append(rows, u)
	}
	switch {
	case f.chance(0.04):
		return []update{{flaw: schemas.ReasonMalformed}}
	case f.chance(0.04):
		// A row with no value has text in its place, which shows only when it is folded.
		rows[0].values, rows[0].flaw = nil, schemas.ReasonSchema
		return rows[:1]
	default:
		return rows
	}
}

func (u update) hasTextForValue() bool { return !u.time.IsZero() && u.values == nil }

func (f *fleet) encodeReadings(rows []update) []byte {
	columns := []schemas.TableColumn{
		{Name: "client_id", Type: schemas.TextCell}, {Name: "update_id", Type: schemas.TextCell}, {Name: "time", Type: schemas.TimeCell},
		{Name: "region", Type: schemas.TextCell}, {Name: "v", Type: schemas.FloatCell},
	}
	for _, u := range rows {
		var value any = "high"
		if u.values != nil {
			value = u.values[0]
		} else {
			columns[len(columns)-1].Type = schemas.TextCell
		}
		for i, cell := range []any{u.client, nullIfZero(u.id), nullIfZero(u.time), u.region, value} {
			columns[i].Values = append(columns[i].Values, cell)
		}
	}
	var data bytes.Buffer
	f.must(schemas.Table{Columns: columns}.WriteArrow(&data))
	return data.Bytes()
}

func nullIfZero[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}

// lastWindow is the start of the newest window that a sound clock has sent a row for.
func (f *fleet) lastWindow() (last time.Time) {
	for _, records := range f.log {
		for _, r := range records {
			for _, u := range r.rows {
				if u.time.After(last) && time.Until(u.time) < wrongClock/2 {
					last = u.time
				}
			}
		}
	}
	return last.Truncate(windowLength)
}
