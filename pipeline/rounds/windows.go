package rounds

import (
	"cmp"
	"time"

	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/schemas"
)

// Limits on windows.
const (
	maxQuorum = 1000
	maxWindow = 366 * window.Day
	// maxOverlap is a week of minutes, and maxAmendable a day of seconds.
	maxOverlap   = 10_080
	maxAmendable = 86_400
)

func (r Settings) checkWindows() error {
	switch {
	case r.Window < time.Millisecond || r.Window > maxWindow || r.Window%time.Millisecond != 0:
		return schemas.BadSetting("rounds.window", "must be set to a length such as 1h, in whole milliseconds and at most 8784h")
	case r.Grace < 0 || r.Grace%time.Millisecond != 0:
		return schemas.BadSetting("rounds.grace", "must be whole milliseconds, and not negative")
	case r.Idle < 0:
		return schemas.BadSetting("rounds.idle", "must not be negative")
	case r.Min != 0 && (r.Min < 2 || r.Min > maxQuorum):
		return schemas.BadSetting("rounds.min", "must be from 2 to %d, so that no single device closes a window", maxQuorum)
	case r.Goal != 0:
		return schemas.BadSetting("rounds.goal", "does not apply to windows, which close by time; a query's min_clients hides small groups")
	case r.MinSeparation != 0:
		return schemas.BadSetting("rounds.min_separation", "does not apply to windows")
	case r.Deadline != 0:
		return schemas.BadSetting("rounds.deadline", "does not apply to windows; see rounds.grace and rounds.idle")
	case r.OnShortfall != "" && r.OnShortfall != KeepWaiting:
		return schemas.BadSetting("rounds.on_shortfall", "does not apply to windows")
	case r.MaxStaleness != 0 || r.Staleness != "":
		return schemas.BadSetting("rounds.mode", "must be async for rounds.max_staleness or rounds.staleness to apply")
	case r.MaxAhead < 0:
		return schemas.BadSetting("rounds.max_ahead", "must not be negative")
	case r.MaxWaiting < 0:
		return schemas.BadSetting("rounds.max_waiting", "must not be negative")
	default:
		return cmp.Or(r.checkOverlap(), r.checkZone())
	}
}

func (r Settings) checkOverlap() error {
	step := cmp.Or(r.Slide, r.Window)
	switch {
	case r.Slide < 0 || r.Slide%time.Millisecond != 0 || r.Window%step != 0:
		return schemas.BadSetting("rounds.slide", "must be whole milliseconds that divide rounds.window, %v, evenly", r.Window)
	case r.Window/step > maxOverlap:
		return schemas.BadSetting("rounds.slide", "makes %d windows overlap, and at most %d may", r.Window/step, maxOverlap)
	case r.AmendFor < 0 || r.AmendFor%time.Millisecond != 0:
		return schemas.BadSetting("rounds.amend_for", "must be whole milliseconds, and not negative")
	case r.AmendFor/step > maxAmendable:
		return schemas.BadSetting("rounds.amend_for", "keeps %d windows for late rows, and at most %d may be kept", r.AmendFor/step, maxAmendable)
	default:
		return nil
	}
}

func (r Settings) checkZone() error {
	if r.Zone == "" {
		return nil
	}
	if _, err := window.NewGrid(window.Day, r.Zone); err != nil {
		return schemas.BadSetting("rounds.zone", "must be a name in the time zone database, such as Europe/Berlin: %v", err)
	}
	if r.Window%window.Day != 0 || r.Slide%window.Day != 0 {
		return schemas.BadSetting("rounds.zone", "needs a window, and any slide, of whole days such as 1d or 1w, since daylight saving skips and repeats local hours")
	}
	return nil
}

// CheckPeriod reports, as a *schemas.SettingError, a privacy.period that does not suit these rounds.
func (r Settings) CheckPeriod(period time.Duration) error {
	step := cmp.Or(r.Slide, r.Window)
	switch {
	case period == 0:
		return nil
	case r.Mode != Window:
		return schemas.BadSetting("privacy.period", "applies only to windows, whose rows have a time; an update may come from a device's data of any age")
	case period < r.Window || period%step != 0:
		return schemas.BadSetting("privacy.period", "must be at least rounds.window, %v, and a whole multiple of %v", r.Window, step)
	case r.Zone != "" && !window.Aligned(step, period):
		return schemas.BadSetting("privacy.period", "would start on Monday in rounds.zone, and so cut some windows in two; take a length that is not whole weeks")
	case period > 10*maxWindow:
		return schemas.BadSetting("privacy.period", "must be at most ten years")
	default:
		return nil
	}
}
