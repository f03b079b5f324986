package term

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// These bound the updates that are held until the model has its variables.
const (
	maxHeld         = 10_000
	maxHeldOfClient = 16
)

// schemaVote finds the variables of a pipeline with no model: the first that two clients
// share. The round is folded with those of its first update meanwhile, so a fleet that
// agrees loses nothing by it. An update that has others is held, and not rejected yet.
//
// It is the term's cutter and observer meanwhile.
type schemaVote struct {
	*cut.Tentative
	observer observer

	// first is nil until an update counts, and then has its variables.
	first *ballot
	// others has the first client that sent each other schema.
	others map[xxh3.Uint128]string
	held   []heldUpdate
	heldOf map[string]int
	// folding is the update that the folder has been told to fold, or nil.
	folding *schemas.Update
	// decided says that two clients agree, and replaced that it is not with the first.
	decided, replaced bool
}

// ballot is the schema that a client's update would give the model.
type ballot struct {
	client      string
	specs       []schemas.Spec
	fingerprint xxh3.Uint128
}

// heldUpdate has the rejection that stands if the first update's variables do.
type heldUpdate struct {
	at     ledger.Position
	client []byte
	round  int64
	why    *schemas.Rejection
}

func newSchemaVote(t *Term, cutter *cut.Tentative) *schemaVote {
	return &schemaVote{observer: observer{t}, Tentative: cutter, others: map[xxh3.Uint128]string{}, heldOf: map[string]int{}}
}

// Ready implements cut.Cutter. The vote ends when two clients agree, or the round closes.
func (v *schemaVote) Ready() cut.Ready {
	ready := v.Tentative.Ready()
	ready.Settled = v.decided || ready.Closed != ""
	return ready
}

// Judge implements cut.Judge. The rows after the one that decides are left for later.
func (v *schemaVote) Judge(at *ledger.Position, end int, rows cut.Rows) cut.Verdict {
	if v.decided {
		return cut.Verdict{}
	}
	verdict := v.Tentative.Judge(at, end, rows)
	if verdict.Fold {
		v.folding = verdict.Update
	}
	return verdict
}

// Count implements cut.Judge.
func (v *schemaVote) Count(at *ledger.Position, verdict *cut.Verdict) {
	v.Tentative.Count(at, verdict)
	v.folding = nil
	switch b := v.ballotOf(verdict.Update); {
	case b == nil:
	case v.first == nil:
		v.first = b
	case sameTypes(b.specs, v.first.specs, verdict.Update) && !lacksEmpty(b.specs, v.first.specs):
		v.decided = true
	default:
		v.cast(b)
	}
}

// Counted implements fold.Observer.
func (v *schemaVote) Counted(update *schemas.Update) { v.observer.Counted(update) }

// Rejected implements fold.Observer.
func (v *schemaVote) Rejected(at ledger.Position, client []byte, round int64, why *schemas.Rejection) error {
	update := v.folding
	v.folding = nil
	if update == nil || v.first == nil || len(v.held) >= maxHeld || v.heldOf[string(client)] >= maxHeldOfClient {
		return v.observer.Rejected(at, client, round, why)
	}
	b := v.ballotOf(update)
	if b == nil || b.fingerprint == v.first.fingerprint {
		return v.observer.Rejected(at, client, round, why)
	}
	if len(v.held) == 0 {
		v.observer.env.Logger.Warn("an update does not fit the first, and waits until two clients agree on the model's variables",
			"client", ledger.ClientText(client), "detail", ledger.DetailText(why.Detail))
	}
	v.Hold(at)
	v.held = append(v.held, heldUpdate{at, bytes.Clone(client), round, why})
	v.heldOf[b.client]++
	v.cast(b)
	return nil
}

// ballotOf is nil for an update that can be no model's first.
func (v *schemaVote) ballotOf(update *schemas.Update) *ballot {
	specs, err := v.observer.env.Rule.Infer(update)
	if err != nil {
		return nil
	}
	hash := xxh3.New()
	for _, spec := range specs {
		_, _ = fmt.Fprintf(hash, "%q %v %v\n", spec.Name, spec.DType, spec.Shape)
	}
	return &ballot{client: string(update.ClientID), specs: specs, fingerprint: hash.Sum128()}
}

// sameTypes reports whether an update that fits a model has the model's type in each variable
// that it sent. What it leaves out, or sends as a flat list, is no disagreement.
func sameTypes(own, model []schemas.Spec, update *schemas.Update) bool {
	types := map[string]schemas.DType{}
	for _, spec := range model {
		types[spec.Name] = spec.DType
	}
	return !slices.ContainsFunc(own, func(spec schemas.Spec) bool {
		column, sent := slices.BinarySearch(update.Columns.Variables, spec.Name)
		dtype, known := types[spec.Name]
		return sent && known && !update.Variables[column].Null && dtype != spec.DType
	})
}

// lacksEmpty reports whether a model has a variable with no elements that an update lacks.
// Every update fits such a variable, so fitting does not show that two clients share it.
func lacksEmpty(own, model []schemas.Spec) bool {
	names := map[string]bool{}
	for _, spec := range own {
		names[spec.Name] = true
	}
	return slices.ContainsFunc(model, func(spec schemas.Spec) bool { return slices.Contains(spec.Shape, 0) && !names[spec.Name] })
}

// cast counts a vote against the first update's variables.
func (v *schemaVote) cast(b *ballot) {
	earlier, seen := v.others[b.fingerprint]
	switch {
	case !seen:
		v.others[b.fingerprint] = b.client
	case earlier != b.client:
		// Variables that do not fit the settings cannot win.
		v.replaced = v.observer.committer.Round.SetSchema(b.specs, []byte(earlier)) == nil
		v.decided = v.replaced
	}
}

// settleSchema ends the vote. Workers need the schema to check updates against, so only
// now can they take the round over.
func (t *Term) settleSchema() error {
	vote := t.vote
	t.vote, t.observer = nil, observer{t}
	t.committer.Round.KeepSchema()
	if vote.replaced || t.env.Exchange != nil {
		return t.cutAgain(vote)
	}
	t.cutter = vote.Keep()
	t.folder.Continue(t.cutter, t.observer)
	for _, held := range vote.held {
		if err := t.committer.Rejected(held.at, held.client, held.round, held.why); err != nil {
			return err
		}
	}
	return nil
}

// cutAgain starts the open round afresh, as a restart would. It records its progress
// first, so only the updates that counted or were held are read again.
func (t *Term) cutAgain(vote *schemaVote) error {
	if err := t.committer.Await(); err != nil {
		return err
	}
	if err := t.writeProgress(t.feed.Cursors()); err != nil {
		return err
	}
	if err := t.committer.Await(); err != nil {
		return err
	}
	// There is no entry while waiting updates are due, and then they are all judged again.
	t.committer.ForgetRejections()
	t.committer.Round.Restart()
	cutter := vote.Again(!vote.replaced)
	if t.env.Exchange == nil {
		t.cutter, t.chunks = cutter, feed.NewChunkSets(t.committer.History.Book.Unfinished(), t.tick.Now)
		t.openRound()
		return nil
	}
	t.closeReading()
	t.cutter, t.observer = cutter, observer{t}
	return t.openReading()
}
