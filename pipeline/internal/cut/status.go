package cut

import "time"

// Status describes the open round.
type Status struct {
	// Admitted counts its rows, and Waiting those that were read for later rounds.
	Admitted, Waiting int
	// Deadline is zero unless the clock alone may close the round.
	Deadline time.Time
	// MustWait says that the round cannot be abandoned, whatever the settings are.
	MustWait bool
}

func (w *windows) Status() Status {
	status := Status{Waiting: w.open.rows}
	if w.closing != nil {
		status.Admitted = w.closing.rows
	}
	return status
}
