// Package rounds has the settings that say how updates are cut into rounds, and
// the errors of a round that is computed again.
package rounds

import (
	"cmp"
	"time"

	"github.com/fedstreamer/streamer/schemas"
)

// The values of Mode, OnShortfall and Staleness.
const (
	Sync        = "sync"
	Async       = "async"
	Window      = "window"
	KeepWaiting = "wait"
	Abandon     = "abandon"
	InverseSqrt = "inverse_sqrt"
	NoDiscount  = "none"
)

// Settings say when a round closes and which updates it takes.
type Settings struct {
	// Mode is "sync" (the default), "async" or "window".
	Mode string `json:"mode"`
	// Goal is the number of updates that closes a round at once. Windows have none.
	Goal int `json:"goal"`
	// Min is the number that is enough after the deadline. It defaults to Goal.
	// For windows it is how many devices must have passed one, and defaults to 2.
	Min int `json:"min"`
	// Deadline counts from a round's first update. Zero means none.
	Deadline time.Duration `json:"deadline_ns,omitempty"`
	// OnShortfall is what happens below Min at the deadline: "wait" (the
	// default) or "abandon".
	OnShortfall string `json:"on_shortfall"`
	// MinSeparation is the fewest rounds from one that a client counts in to the next.
	// The default is 1.
	MinSeparation int64 `json:"min_separation,omitempty"`
	// MaxAhead is how many rounds ahead an update may wait. The default is 10,000.
	// For windows it counts from the server's clock, and defaults to an hour's worth.
	MaxAhead int64 `json:"max_ahead"`
	// MaxWaiting is how many updates, or windows, may wait. The default is 1,000,000.
	MaxWaiting int `json:"max_waiting"`
	// RememberIDs is for how many later rounds an update's id marks a resend.
	// The default is 16, and async mode raises it to MaxStaleness.
	RememberIDs int64 `json:"remember_ids"`
	// MaxStaleness is how many rounds old an update may be in async mode.
	MaxStaleness int64 `json:"max_staleness,omitempty"`
	// Staleness is the discount in async mode: "inverse_sqrt" (the default) or "none".
	Staleness string `json:"staleness,omitempty"`
	// Window is the length of a window of event time, and must be the Rule's.
	Window time.Duration `json:"window_ns,omitempty"`
	// Zone, such as "Europe/Berlin", makes windows local days, and weeks start on Monday.
	// Without it they count from the Unix epoch.
	Zone string `json:"zone,omitempty"`
	// Slide is the time from one window's start to the next, if they overlap. It must divide Window.
	Slide time.Duration `json:"slide_ns,omitempty"`
	// AmendFor is how long after it has closed a window is released again for late rows.
	AmendFor time.Duration `json:"amend_for_ns,omitempty"`
	// Grace is how long after its end, in event time, a window still takes rows.
	Grace time.Duration `json:"grace_ns,omitempty"`
	// Idle is how long a window must go without new devices' rows to close by the
	// server's clock. The default is a minute, or Slide or Window if that is shorter.
	Idle time.Duration `json:"idle_ns,omitempty"`
}

// maxSeparation bounds the rounds that each update is held against.
const maxSeparation = 100_000

// Check reports an impossible setting, as a *schemas.SettingError.
func (r Settings) Check() error {
	rules := r.WithDefaults()
	async := rules.Mode == Async
	switch {
	case rules.Mode == Window:
		return r.checkWindows()
	case r.Window != 0 || r.Grace != 0 || r.Idle != 0:
		return schemas.BadSetting("rounds.mode", "must be window for rounds.window, rounds.grace or rounds.idle to apply")
	case r.Zone != "" || r.Slide != 0 || r.AmendFor != 0:
		return schemas.BadSetting("rounds.mode", "must be window for rounds.zone, rounds.slide or rounds.amend_for to apply")
	case !async && rules.Mode != Sync:
		return schemas.BadSetting("rounds.mode", "must be sync, async or window, not %q", r.Mode)
	case rules.Goal < 1:
		return schemas.BadSetting("rounds.goal", "must be at least 1")
	case rules.Min < 1 || rules.Min > rules.Goal:
		return schemas.BadSetting("rounds.min", "must be from 1 to the goal, %d", rules.Goal)
	case rules.Deadline < 0:
		return schemas.BadSetting("rounds.deadline", "must not be negative")
	case rules.OnShortfall != KeepWaiting && rules.OnShortfall != Abandon:
		return schemas.BadSetting("rounds.on_shortfall", "must be wait or abandon, not %q", r.OnShortfall)
	case r.MaxAhead < 0:
		return schemas.BadSetting("rounds.max_ahead", "must not be negative")
	case r.MaxWaiting < 0:
		return schemas.BadSetting("rounds.max_waiting", "must not be negative")
	case r.MinSeparation < 0 || r.MinSeparation > maxSeparation:
		return schemas.BadSetting("rounds.min_separation", "must be from 1 to %d", maxSeparation)
	case r.RememberIDs < 0:
		return schemas.BadSetting("rounds.remember_ids", "must not be negative")
	case r.MaxStaleness < 0:
		return schemas.BadSetting("rounds.max_staleness", "must not be negative")
	case !async && r.MaxStaleness != 0:
		return schemas.BadSetting("rounds.max_staleness", "applies only with mode: async")
	case !async && r.Staleness != "":
		return schemas.BadSetting("rounds.staleness", "applies only with mode: async")
	case async && rules.Staleness != InverseSqrt && rules.Staleness != NoDiscount:
		return schemas.BadSetting("rounds.staleness", "must be inverse_sqrt or none, not %q", r.Staleness)
	default:
		return nil
	}
}

// WithDefaults fills in the settings that are zero.
func (r Settings) WithDefaults() Settings {
	if r.Mode == Window && r.Window > 0 {
		if r.Slide == r.Window {
			r.Slide = 0
		}
		step := cmp.Or(r.Slide, r.Window)
		r.Min, r.Idle = cmp.Or(r.Min, 2), cmp.Or(r.Idle, min(step, time.Minute))
		r.MaxAhead = cmp.Or(r.MaxAhead, int64((time.Hour+step-1)/step))
	}
	if r.MinSeparation == 1 {
		// That is the default, which a ledger leaves out.
		r.MinSeparation = 0
	}
	r.Mode = cmp.Or(r.Mode, Sync)
	r.Min = cmp.Or(r.Min, r.Goal)
	r.OnShortfall = cmp.Or(r.OnShortfall, KeepWaiting)
	r.MaxAhead = cmp.Or(r.MaxAhead, 10_000)
	r.MaxWaiting = cmp.Or(r.MaxWaiting, 1_000_000)
	r.RememberIDs = max(cmp.Or(r.RememberIDs, 16), r.MaxStaleness)
	if r.Mode == Async {
		r.Staleness = cmp.Or(r.Staleness, InverseSqrt)
	}
	return r
}
