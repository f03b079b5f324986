package replay

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/sources"
)

// These say why the records do not show an edit's effect on a result.
const (
	byClock     = "production's clock kept rows out that the trial counts, and the records do not show how many of them the new settings would take"
	byRecut     = "production's clock or a block decided which rows count, which rounds that are cut again cannot repeat"
	byArrival   = "some rows may have arrived at a time when the new rounds settings would not take them"
	byEarlier   = "the change may take rows that production rejected before the first selected round, which a trial cannot add: select from an earlier round"
	byRetention = "production refused rows before the first selected round, and retention may have removed them: select from a later round"
	byReshape   = "production refused updates after the model's variables changed, which the new settings may take: select from the round after that change"
	byStamp     = "the records carry their own mapping of columns, as those of `streamer produce` do, so source.columns does not apply to them"
)

// doubt marks a result that the trial cannot vouch for. A difference stands, unless a recut alone made it.
func (r *replay) doubt(result Result) Result {
	why := cmp.Or(r.doubts[keyOf(result.Window, cmp.Or(result.Round, result.TrialRound))], r.doubtOfAll)
	if r.Trial.Rounds != nil && r.Trial.Rounds.Slide != 0 {
		why = r.doubtOfPanes(result.Window, why)
	}
	earlier := slices.IndexFunc(r.earlierDoubts, func(doubt earlierDoubt) bool { return doubt.covers(result) })
	switch {
	case result.Partial:
	case earlier >= 0 && why != byRecut:
		result.Unknown = r.earlierDoubts[earlier].why
	case why == "":
	case why == byRecut:
		result.Unknown, result.Changes = why, nil
	case why == byClock || !result.Differs():
		result.Unknown = why
	}
	return result
}

// doubtOfPanes gives a sliding window the gravest doubt of the windows whose last panes it holds.
func (r *replay) doubtOfPanes(window Window, why string) string {
	gravity := []string{"", byArrival, byStamp, byRecut, byClock}
	for key, other := range r.doubts {
		holds := key.window.End.After(window.Start) && !key.window.End.After(window.End)
		if holds && slices.Index(gravity, other) > slices.Index(gravity, why) {
			why = other
		}
	}
	return why
}

// mayTakeMore reports whether an edit could let rows count that production's clock kept out.
func (r *replay) mayTakeMore(was, is rounds.Settings) bool {
	switch {
	case r.span.early && (is.MaxAhead > was.MaxAhead || is.MaxWaiting > was.MaxWaiting):
		return true
	case was.Mode == rounds.Window:
		return closesLater(was, is)
	default:
		return is.Goal != was.Goal || is.Min != was.Min || is.Deadline != was.Deadline || is.OnShortfall != was.OnShortfall
	}
}

func closesLater(was, is rounds.Settings) bool {
	return is.Grace > was.Grace || is.Idle > was.Idle || is.AmendFor > was.AmendFor || is.Min > was.Min
}

// doubtEarlierCloses finds the windows that an edit might close before their last row came. A recut
// closes none by the clock, and reads further ahead than a live pipeline can.
func (r *replay) doubtEarlierCloses(ctx context.Context, was, is rounds.Settings) error {
	byDevices := is.Grace < was.Grace || is.Min < was.Min || is.AmendFor < was.AmendFor
	byIdleness := is.Grace < was.Grace || is.Idle < was.Idle || is.AmendFor < was.AmendFor
	if was.Mode != rounds.Window || (!byDevices && !byIdleness && is.MaxAhead >= was.MaxAhead) {
		return nil
	}
	var all []arrivals
	var failure error
	err := r.eachEntry(ctx, func(entry *ledger.Entry) {
		if failure == nil && len(entry.Admitted) > 0 {
			var arrived arrivals
			arrived, failure = r.arrivalsOf(ctx, entry)
			all = append(all, arrived)
		}
	})
	grace, amendFor, pane := is.Grace.Milliseconds(), is.AmendFor.Milliseconds(), cmp.Or(is.Slide, is.Window).Milliseconds()
	for _, rows := range all {
		due := rows.window.End.UnixMilli() + grace
		overtakes := func(other arrivals) bool {
			return other.window.End.UnixMilli() > due+amendFor && other.first < rows.last
		}
		idle := byIdleness && rows.last >= max(due, rows.first+is.Idle.Milliseconds())+amendFor
		passed := byDevices && rows.last >= due && slices.ContainsFunc(all, overtakes)
		early := (rows.window.End.UnixMilli()-rows.first-1)/pane > is.MaxAhead
		if !rows.known || idle || passed || early {
			key := cutKey{window: rows.window}
			r.doubts[key] = cmp.Or(r.doubts[key], byArrival)
		}
	}
	return cmp.Or(err, failure)
}

// arrivals spans the times at which a round's rows reached the log. Producers' timestamps do not tell.
type arrivals struct {
	window      Window
	first, last int64
	known       bool
}

func (r *replay) arrivalsOf(ctx context.Context, entry *ledger.Entry) (arrivals, error) {
	log, found := r.env.Log(), arrivals{windowIn(entry.Stats), math.MaxInt64, math.MinInt64, true}
	for _, admitted := range entry.Admitted {
		ranges := cut.RecordsOf(admitted)
		// A broker's timestamps rise, so the first and the last will do.
		for _, offset := range []int64{ranges[0].Start, ranges[len(ranges)-1].End - 1} {
			one := sources.Bounds{Start: offset, End: offset + 1}
			byBroker, err := log.HasBrokerTime(ctx, admitted.Partition, one)
			if err != nil {
				return found, err
			}
			found.known = found.known && (byBroker || r.env.Converted)
			err = log.Each(ctx, admitted.Partition, one, func(record *sources.Record) error {
				found.first, found.last = min(found.first, record.Timestamp), max(found.last, record.Timestamp)
				return nil
			})
			if err != nil {
				return found, err
			}
		}
	}
	return found, nil
}

var errStamped = errors.New("a record has its own mapping")

// hasOwnMapping searches Arrow as text, since a record may be only the first chunk of a value.
func hasOwnMapping(value []byte) bool {
	if stamp, _ := reading.CutStamp(value); stamp != nil {
		return reading.ParseStamp(stamp).Columns != nil
	}
	has := func(text string) bool { return bytes.Contains(value, []byte(text)) }
	return has(arrowipc.MappedKey) || (has(arrowipc.StampKey) && has(`"columns":{`))
}

// doubtColumns looks for a selected record that a trial's mapping of columns does not reach.
func (r *replay) doubtColumns(ctx context.Context) error {
	was, is := r.env.Columns, r.Trial.Columns
	if is == nil || r.env.Converted || (is.ClientID == was.ClientID && is.Round == was.Round && is.Weight == was.Weight && is.Time == was.Time) {
		return nil
	}
	log := r.env.Log()
	held, err := log.Bounds(ctx)
	if err != nil {
		return err
	}
	for partition, wanted := range r.span.records(r.production, held) {
		err := log.Each(ctx, partition, wanted, func(record *sources.Record) error {
			if hasOwnMapping(record.Value) {
				return errStamped
			}
			return nil
		})
		if errors.Is(err, errStamped) {
			r.doubtOfAll = byStamp
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}
