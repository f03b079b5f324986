package schemas

import "fmt"

// Reason says why an update was rejected.
type Reason string

// The reasons, as they appear on the rejects topic and under stats/rejected.
const (
	ReasonMalformed  Reason = "malformed"
	ReasonTooLarge   Reason = "too_large"
	ReasonSchema     Reason = "schema"
	ReasonNonFinite  Reason = "non_finite"
	ReasonBadWeight  Reason = "bad_weight"
	ReasonDuplicate  Reason = "duplicate"
	ReasonLate       Reason = "late"
	ReasonEarly      Reason = "early"
	ReasonStale      Reason = "stale"
	ReasonIncomplete Reason = "incomplete"
	ReasonExpired    Reason = "expired"
)

// The reasons of a pipeline that directs its devices. They are under stats/rejected only
// in a round that has any.
const (
	ReasonNotSelected Reason = "not_selected"
	ReasonResting     Reason = "resting"
	ReasonBlocked     Reason = "blocked"
)

// Reasons lists those that stats/rejected always has.
func Reasons() []Reason {
	return []Reason{
		ReasonMalformed, ReasonTooLarge, ReasonSchema, ReasonNonFinite, ReasonBadWeight, ReasonDuplicate,
		ReasonLate, ReasonEarly, ReasonStale, ReasonIncomplete, ReasonExpired,
	}
}

// Rejection is the error of a bad update. It harms only that update, while any
// other error stops a pipeline.
type Rejection struct {
	Reason Reason
	// Detail is short, names the cause, and never holds a variable's values.
	Detail string
}

// Reject makes a Rejection.
func Reject(reason Reason, format string, args ...any) *Rejection {
	return &Rejection{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

func (r *Rejection) Error() string { return string(r.Reason) + ": " + r.Detail }

// SettingError reports a setting that is impossible, alone or beside others.
type SettingError struct {
	// Key is the setting's name in a config file, such as "rounds.goal".
	Key     string
	Problem string
}

// BadSetting makes a *SettingError.
func BadSetting(key, format string, args ...any) error {
	return &SettingError{Key: key, Problem: fmt.Sprintf(format, args...)}
}

func (e *SettingError) Error() string { return e.Key + ": " + e.Problem }
