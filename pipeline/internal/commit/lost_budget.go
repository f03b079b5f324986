package commit

import (
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
)

// ErrBudgetLost stops a private pipeline whose ledger lacks rounds that were released.
var ErrBudgetLost = errors.New("the record of the privacy budget is lost")

const lostBudgetRemedy = "To go on would forget what those rounds cost, and give the same data new noise, which readers can average away. " +
	"Restore the ledger, which for a source of files is in state.dir. " +
	"Or start a new pipeline, with another name, state folder and release paths: its ε then adds to the old one's for every device in both"

// aheadError is for a sink that holds a round which the ledger does not.
func aheadError(env *setup.Env, sink string, round int64, ledgerHolds string) error {
	cause := fmt.Sprintf("%s is ahead of the ledger: it holds round %d, and the ledger %s", sink, round, ledgerHolds)
	// Round 0 is the initial model, which costs nothing.
	if round > 0 && keepsBudget(env) {
		return fmt.Errorf("%w: %s. %s", ErrBudgetLost, cause, lostBudgetRemedy)
	}
	return fmt.Errorf("%s. It comes from another run, so move it away or release somewhere else; if the ledger was lost, restore it", cause)
}

// explainForeign tells what a ledger that does not fit the checkpoints means for the budget.
func explainForeign(env *setup.Env, err error) error {
	if !errors.Is(err, ledger.ErrForeign) || !keepsBudget(env) {
		return err
	}
	return fmt.Errorf("%w, or out of reach: %w. A fresh start has a new budget and new noise, so its ε adds to the old pipeline's for every device in both",
		ErrBudgetLost, err)
}

// keepsBudget is false with a secure helper, which keeps its own.
func keepsBudget(env *setup.Env) bool {
	return privacy.Of(env.Rule) != nil && !setup.IsSecure(env.Rule)
}
