package cut

import (
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// Recorded is the Judge of rows that have been admitted already: by the ledger,
// or by a coordinator for its workers. It only works out their discounts, and
// restores what admitting them left behind.
type Recorded struct {
	// Resends marks later copies of the rows that have counted.
	Resends IDs

	rules  rounds.Settings
	round  int64
	checks Checks
	// hasher is nil if Resends is not needed.
	hasher *hasher
}

// NewRecorded gives the judge of a round in a pipeline's ledger.
func NewRecorded(rules rounds.Settings, round int64, pipeline string, checks Checks) *Recorded {
	return &Recorded{rules: rules, round: round, checks: checks, hasher: newHasher(pipeline)}
}

// NewGranted gives a worker's judge. The coordinator keeps the checks and the resends.
func NewGranted(rules rounds.Settings, round int64) *Recorded {
	return &Recorded{rules: rules, round: round}
}

// Judge implements Judge.
func (r *Recorded) Judge(at *ledger.Position, end int, rows Rows) Verdict {
	if r.rules.Mode == rounds.Window && len(r.checks) == 0 {
		if size := rows.Run(at.Row, end-at.Row); size > 1 {
			return Verdict{Rows: size, Fold: true, Discount: 1}
		}
	}
	u, err := rows.Row(at.Row)
	if err == nil {
		err = r.checks.allow(at, u, false)
	}
	if err != nil {
		return reject(u, err)
	}
	return fold(u, discount(&r.rules, u.Round, r.round))
}

// Count implements Judge.
func (r *Recorded) Count(_ *ledger.Position, verdict *Verdict) {
	if verdict.Rows > 1 || r.hasher == nil {
		return
	}
	r.checks.count(verdict.Update)
	if id, remember := r.hasher.resend(verdict.Update, r.rules.Mode); remember {
		r.Resends = r.Resends.With(id)
	}
}
