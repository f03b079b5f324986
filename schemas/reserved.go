package schemas

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// maxWeight is the last of the whole numbers that a float64 holds without a gap.
const maxWeight = 1 << 53

// misfit is column.unfit for a reserved column.
func (c *column) misfit(v *cell.Value, err error, role, must string) *Rejection {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, spelling.ErrNoTime):
		return Reject(ReasonSchema, "%s must be a timestamp or a number, or text that spells one", role)
	case !errors.Is(err, errWrongType):
		return Reject(ReasonSchema, "%s %v", role, err)
	}
	typeName, hint := v.TypeName(), ""
	if c.Field != nil {
		typeName = c.arrow().TypeName
	}
	if c.Field != nil && c.arrow().Extension == arrowipc.Period {
		typeName = "a pandas Period of this frequency"
	}
	if c.isList && typeName != "map" {
		hint = `; to send a variable of that name, put it in the "model" struct or call the column "model/` + role + `"`
	}
	return Reject(ReasonSchema, "column %q is reserved and must be %s, not %s%s", role, must, typeName, hint)
}

func (l *layout) readClientID(u *Update, r *row) (rejection *Rejection) {
	u.ClientID, rejection = l.appendClientID(u.ClientID[:0], r)
	return rejection
}

func (l *layout) appendClientID(text []byte, r *row) (_ []byte, rejection *Rejection) {
	start, present, key := len(text), false, r.decoder.key
	if l.clientID != nil {
		if text, present, rejection = l.clientID.appendID(text, r, clientIDColumn); rejection != nil {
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
		return text, Reject(ReasonSchema, "the update names no client: give it a %.200s, or give the record a key", cmp.Or(l.mapping.ClientID, clientIDColumn))
	case len(key) > MaxIDLength:
		return text, Reject(ReasonTooLarge, "the record's key, which stands for client_id, has %d bytes; the limit is %d", len(key), MaxIDLength)
	}
	return append(text, key...), nil
}

func (c *column) appendID(id []byte, r *row, role string) (_ []byte, present bool, _ *Rejection) {
	if a, i := c.plain(r, arrowipc.Binary); a != nil {
		if text, err := a.Bytes(i); err == nil && len(text) <= MaxIDLength {
			return append(id, text...), true, nil
		}
	}
	v, rejection := c.short(r)
	if rejection != nil || v.Implicit {
		return id, false, rejection
	}
	id, present, err := appendID(id, v, c.exactBelow(v))
	if err != nil {
		return id, false, c.misfit(v, err, role, "a string, binary or integer")
	}
	return id, present, nil
}

// short is cell for a value that is kept, as an id or a key is.
func (c *column) short(r *row) (*cell.Value, *Rejection) {
	v, rejection := c.cell(r)
	if rejection == nil && len(v.Bytes) > MaxIDLength {
		return nil, Reject(ReasonTooLarge, "%.200s has %d bytes; the limit is %d", c.Name, len(v.Bytes), MaxIDLength)
	}
	return v, rejection
}

func (l *layout) readRound(u *Update, r *row) (rejection *Rejection) {
	u.Round = 0
	round, present := int64(0), false
	if l.round != nil {
		round, present, rejection = l.round.whole(r)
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

func (c *column) whole(r *row) (n int64, present bool, _ *Rejection) {
	if a, i := c.plain(r, arrowipc.Int); a != nil {
		return a.Int(i), true, nil
	}
	v, rejection := c.cell(r)
	if rejection != nil || v.Implicit {
		return 0, false, rejection
	}
	err := r.decoder.texts.settle(v, c.decimal)
	if err == nil {
		n, present, err = wholeOf(v, c.exactBelow(v))
	}
	return n, present, c.misfit(v, err, roundColumn, "an integer")
}

func (l *layout) readUpdateID(u *Update, r *row) (rejection *Rejection) {
	if l.updateID != nil {
		u.UpdateID, _, rejection = l.updateID.appendID(u.UpdateID, r, updateIDColumn)
	}
	return rejection
}

func (l *layout) readKind(r *row) string {
	if v, rejection := l.kind.cell(r); rejection == nil && isText(v) {
		return kindNamed(v.Bytes)
	}
	return ""
}

// kindNamed gives the kind of update that a text names, or nothing.
func kindNamed(text []byte) string {
	for _, kind := range [...]string{"values", "deltas", "gradients"} {
		if string(text) == kind {
			return kind
		}
	}
	return ""
}

func (l *layout) readWeight(u *Update, r *row) *Rejection {
	c := l.weight
	if weight, isPlain := c.plainNumber(r); isPlain && weight > 0 && weight < maxWeight {
		u.Weight = weight
		return nil
	}
	v, rejection := c.cell(r)
	if rejection != nil {
		return rejection
	}
	err := r.decoder.texts.settle(v, c.decimal)
	weight, isNumber := numberOf(v)
	switch {
	case err != nil:
		return c.misfit(v, err, weightColumn, "one number")
	case v.Kind == cell.Null:
		return nil
	case !isNumber || v.Kind == cell.Bool:
		return c.misfit(v, errWrongType, weightColumn, "one number")
	case math.IsNaN(weight) || weight < 0 || weight > maxWeight:
		return Reject(ReasonBadWeight, "weight is %v, but must be from 0 to 2^53", weight)
	case weight == maxWeight:
		// The next integer rounds down to the limit.
		if exact, _, _ := wholeOf(v, 0); exact > maxWeight {
			return Reject(ReasonBadWeight, "weight is %d, but must be from 0 to 2^53", exact)
		}
	}
	u.Weight = math.Abs(weight) // not -0
	return nil
}

// readTime gives the zero time if the row has none. Unless the time is needed, text
// that is no time does no harm.
func (l *layout) readTime(r *row, needed bool) (time.Time, *Rejection) {
	if l.settings.RecordTime {
		return r.decoder.recordTime(), nil
	}
	if l.time == nil {
		return time.Time{}, nil
	}
	v, rejection := l.time.cell(r)
	if rejection != nil {
		return time.Time{}, rejection
	}
	harmless := !needed && (isText(v) || (l.time.Field != nil && l.time.Field.Innermost().Text))
	var written string
	if isText(v) {
		written = v.Text()
	}
	t, err := timeOf(v, &l.layout, l.time.decimal, &r.decoder.texts)
	if l.settings.First && v.Kind != cell.Time && v.Kind != cell.Date && !isText(v) {
		t, err = unixTimeOf(v) // version 1 knew no 20260301
	}
	if err == nil || harmless {
		return t, nil
	}
	rejection = l.time.misfit(v, err, timeColumn, "a timestamp or a number")
	if written != "" && !l.settings.Private {
		rejection.Detail += "; it is " + arrowipc.Quote(written)
	}
	return time.Time{}, rejection
}
