package sinks

// Output is one of a pipeline's release managers, with any operators around its sinks.
type Output struct {
	// Name tells outputs apart in checkpoints and messages, so it should stay
	// the same through restarts.
	Name    string
	Manager ReleaseManager
}
