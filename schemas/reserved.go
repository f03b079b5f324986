package schemas

import (
	"math"
	"strconv"
	"time"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

// maxWeight is the last of the whole numbers that a float64 holds without a gap.
const maxWeight = 1 << 53

func (l *layout) readClientID(u *Update, r *row, key []byte) (rejection *Rejection) {
	u.ClientID, rejection = l.appendClientID(u.ClientID[:0], r, key)
	return rejection
}

func (l *layout) appendClientID(text []byte, r *row, key []byte) (_ []byte, rejection *Rejection) {
	start, present := len(text), false
	if l.clientID != nil {
		if text, present, rejection = appendID(text, l.clientID, r); rejection != nil {
			return text, rejection
		}
	} else if l.clientIDRange != nil {
		id, rejection := l.clientIDRange.at(r)
		if rejection == nil {
			text = strconv.AppendInt(text, id, 10)
		}
		return text, rejection
	}
	switch {
	case present && len(text) == start:
		return text, Reject(ReasonSchema, "client_id is empty")
	case present:
		return text, nil
	case len(key) == 0:
		return text, Reject(ReasonSchema, "the update names no client: give it a client_id, or give the record a key")
	case len(key) > MaxIDLength:
		return text, Reject(ReasonTooLarge, "the record's key, which stands for client_id, has %d bytes; the limit is %d", len(key), MaxIDLength)
	}
	return append(text, key...), nil
}

func appendID(id []byte, column *arrowipc.Column, r *row) (_ []byte, present bool, _ *Rejection) {
	a, i, err := column.Locate(r.batch, r.index)
	if err != nil {
		return id, false, rejectColumn(column, err)
	}
	if a == nil {
		return id, false, nil
	}
	switch a.Field.Kind {
	case arrowipc.Uint:
		return strconv.AppendUint(id, uint64(a.Int(i)), 10), true, nil
	case arrowipc.Int, arrowipc.Float:
		number, present, rejection := wholeNumber(column, a, i)
		if !present {
			return id, false, rejection
		}
		return strconv.AppendInt(id, number, 10), true, nil
	}
	text, err := a.Bytes(i)
	if err != nil {
		return id, false, rejectColumn(column, err)
	}
	if len(text) > MaxIDLength {
		return id, false, Reject(ReasonTooLarge, "%s has %d bytes; the limit is %d", column.Name, len(text), MaxIDLength)
	}
	return append(id, text...), true, nil
}

// wholeNumber also reads floats, since pandas turns integers with a gap into
// floats with a NaN. A float too large to have kept every digit is refused.
func wholeNumber(column *arrowipc.Column, a *arrowipc.Array, i int) (number int64, present bool, _ *Rejection) {
	if a.Field.Kind != arrowipc.Float {
		if number = a.Int(i); number < 0 && a.Field.Kind == arrowipc.Uint {
			return 0, false, Reject(ReasonSchema, "%s %d does not fit an int64", column.Name, uint64(number))
		}
		return number, true, nil
	}
	value, exactBelow := a.Float(i), float64(1<<53)
	switch a.Field.Width {
	case 4:
		exactBelow = 1 << 24
	case 2:
		exactBelow = 1 << 11
	}
	if math.IsNaN(value) {
		return 0, false, nil
	}
	if value != math.Trunc(value) || math.Abs(value) >= exactBelow {
		return 0, false, Reject(ReasonSchema, "%s is the %s %v, which is not an exact whole number", column.Name, a.Field.TypeName, value)
	}
	return int64(value), true, nil
}

func (l *layout) readRound(u *Update, r *row) (rejection *Rejection) {
	u.Round = 0
	round, present := int64(0), false
	if l.round != nil {
		a, i, err := l.round.Locate(r.batch, r.index)
		if err != nil {
			return rejectColumn(l.round, err)
		}
		if a != nil {
			round, present, rejection = wholeNumber(l.round, a, i)
		}
	} else if l.roundRange != nil {
		round, rejection = l.roundRange.at(r)
		present = rejection == nil
	}
	if !present {
		return rejection
	}
	if round < 1 {
		return Reject(ReasonSchema, "round is %d, but rounds count from 1: a device that holds release r sends round r+1", round)
	}
	u.Round = round
	return nil
}

// readOptional reads update_id, weight and time.
func (l *layout) readOptional(u *Update, r *row) (rejection *Rejection) {
	if l.updateID != nil {
		if u.UpdateID, _, rejection = appendID(u.UpdateID, l.updateID, r); rejection != nil {
			return rejection
		}
	}
	if l.weight != nil {
		if rejection = l.readWeight(u, r); rejection != nil {
			return rejection
		}
	}
	if l.time != nil {
		return l.readTime(u, r)
	}
	return nil
}

func (l *layout) readWeight(u *Update, r *row) *Rejection {
	weight, present, rejection := l.weight.read(r)
	if !present {
		return rejection
	}
	if weight == maxWeight {
		// The next integer rounds down to the limit.
		if a, i, _ := l.weight.Locate(r.batch, r.index); a.Field.Kind != arrowipc.Float && a.Int(i) > maxWeight {
			return Reject(ReasonBadWeight, "weight is %d, but must be from 0 to 2^53", a.Int(i))
		}
	}
	if math.IsNaN(weight) || weight < 0 || weight > maxWeight {
		return Reject(ReasonBadWeight, "weight is %v, but must be from 0 to 2^53", weight)
	}
	u.Weight = math.Abs(weight) // not -0
	return nil
}

func (l *layout) readTime(u *Update, r *row) *Rejection {
	a, i, err := l.time.Locate(r.batch, r.index)
	if err != nil {
		return rejectColumn(l.time, err)
	}
	if a == nil {
		return nil
	}
	if a.Field.Kind == arrowipc.Instant {
		u.Time = a.Time(i)
		return nil
	}
	value := a.Float(i)
	if math.IsNaN(value) {
		return nil
	}
	if math.Abs(value) >= math.MaxInt64 {
		return Reject(ReasonSchema, "time is %v, which is no Unix time", value)
	}
	// Dates from 1974 to 5138 fall in a different range in each unit.
	perSecond := int64(1)
	for perSecond < 1e9 && math.Abs(value) >= 1e11*float64(perSecond) {
		perSecond *= 1000
	}
	whole, fraction := math.Modf(value)
	ticks, tick := int64(whole), 1e9/perSecond
	if a.Field.Kind != arrowipc.Float {
		ticks = a.Int(i)
	}
	u.Time = time.Unix(ticks/perSecond, ticks%perSecond*tick+int64(math.Round(fraction*float64(tick)))).UTC()
	return nil
}
