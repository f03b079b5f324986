package pipeline

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/admit"
	"github.com/fedstreamer/streamer/pipeline/internal/fleet"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// offer carries out the policy's verdict on a row of the value in hand.
func (o *owner) offer(ctx context.Context, at position) error {
	update, err := o.bench.row(at.row)
	if err != nil {
		return o.reject(ctx, at, update.ClientID, update.Round, err)
	}
	verdict := o.policy.Judge(update, o.queue.Len())
	switch {
	case verdict.Rejection != nil:
		return o.reject(ctx, at, update.ClientID, update.Round, verdict.Rejection)
	case verdict.Wait:
		o.queue.Add(ledger.Waiter{
			Partition: at.partition, Offset: at.offset, Row: int32(at.row), Round: verdict.Round, Size: int32(at.size), Chunks: at.chunks,
		})
		return nil
	}
	if err := o.add(at, update, verdict); err != nil {
		return o.reject(ctx, at, update.ClientID, update.Round, o.blameSchema(err))
	}
	admitted := o.admitted[at.partition]
	if admitted == nil {
		admitted = &ledger.Admitted{Partition: at.partition.Value()}
		o.admitted[at.partition] = admitted
	}
	admitted.Add(at.offset, at.row, at.chunks)
	if o.coordinator != nil {
		o.bench.fold.(fleet.Granter).Grant(at.partition, at.offset, at.row, at.chunks)
	}
	o.bench.notes.note(at, update.ClientID, nil)
	if o.open++; o.open == 1 {
		o.readClock()
	}
	o.policy.Admit(o.now)
	if o.policy.Full() {
		o.closing = ledger.Goal
	}
	if o.env.Exchange != nil && o.coordinator == nil {
		o.closing = schemaFound
	}
	o.env.noteIgnored(update.Columns.Ignored)
	return nil
}

// add folds an update. A round's fold begins with its first.
func (o *owner) add(at position, update *schemas.Update, verdict admit.Verdict) error {
	lane := laneOf(at.partition.Value())
	if o.bench.fold != nil {
		return o.bench.add(lane, update, verdict.Discount)
	}
	o.bench.guard = o.env.guardRound(o.history.server, o.env.Rule, verdict.Round)
	if o.start != nil {
		if err := o.brief(verdict.Round); err != nil {
			return err
		}
		if err := o.bench.begin(o.executor, o.env.Rule, o.start, verdict.Round); err != nil {
			return err
		}
		return o.bench.add(lane, update, verdict.Discount)
	}
	schema, err := o.env.Rule.Infer(update)
	if err != nil {
		return err
	}
	start, err := o.history.server.stateFor(o.env.Rule, schema)
	if err != nil {
		return schemas.Reject(schemas.ReasonSchema, "its variables do not fit the settings: %v", err)
	}
	if err := o.bench.begin(o.executor, o.env.Rule, start, verdict.Round); err != nil {
		return err
	}
	if err := o.bench.add(lane, update, verdict.Discount); err != nil {
		// Only an update that counts may set the schema.
		o.bench.clear()
		return err
	}
	o.start, o.schemaFrom = start, clip(string(update.ClientID), maxClientText)
	return nil
}

func (o *owner) blameSchema(err error) error {
	from := cmp.Or(o.schemaFrom, o.history.SchemaFrom)
	if rejection := (*schemas.Rejection)(nil); from != "" && errors.As(err, &rejection) && rejection.Reason == schemas.ReasonSchema {
		return schemas.Reject(rejection.Reason, "%s (with no model.init, client %q set the schema)", rejection.Detail, from)
	}
	return err
}

// reject records a *schemas.Rejection, and hands any other error back.
func (o *owner) reject(ctx context.Context, at position, client []byte, round int64, err error) error {
	var rejection *schemas.Rejection
	if !errors.As(err, &rejection) {
		return err
	}
	o.bench.notes.note(at, client, err)
	o.summary.Rejected[rejection.Reason]++
	return o.rejects.add(ctx, Rejected{
		Reason: rejection.Reason, Detail: rejection.Detail, Partition: at.partition.Value(), Offset: at.offset, Row: at.row,
		ClientID: string(client[:min(len(client), 2*maxClientText)]), Round: cmp.Or(round, o.history.Tip.Round+1),
	}, o.now)
}

// overdueAt sets the clock by a record's timestamp, and closes the round before
// that record if its deadline has passed by then.
func (o *owner) overdueAt(timestamp int64) bool {
	o.now = time.UnixMilli(timestamp)
	o.closing = o.policy.Due(o.now, false)
	return o.closing != ""
}
