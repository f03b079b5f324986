package config

func (c *Config) roundSettings() []*setting {
	r := &c.rounds
	return []*setting{
		scalar("mode", &r.Mode, choice("sync", "async", "window"), "`sync` takes updates for the open round only. `async` also takes stale ones, and needs deltas or gradients. `window` runs `queries` over windows of event time, and is implied by them.").withDefault("sync"),
		scalar("goal", &r.Goal, integer[int](1), "The number of updates that closes a round at once. It is required, except that windows have none."),
		scalar("min", &r.Min, integer[int](1), "The number that is enough after the deadline. For windows: how many devices must report a time past one for it to close.").implying("`goal`; for windows `2`"),
		scalar("deadline", &r.Deadline, duration, "How long after its first update a round may close with `min`, by the server's clock.").implying("none"),
		scalar("on_shortfall", &r.OnShortfall, choice("wait", "abandon"), "What happens below `min` at the deadline. `abandon` commits the round as skipped, with the model unchanged.").withDefault("wait"),
		scalar("max_ahead", &r.MaxAhead, integer[int64](1), "How many rounds ahead an update may wait, or how many windows past the server's clock a row may be. Beyond that it is rejected as `early`.").implying("`10000`; for windows, an hour's worth"),
		scalar("max_waiting", &r.MaxWaiting, integer[int](1), "How many updates may wait for later rounds, or how many windows may be open.").withDefault("1000000"),
		scalar("remember_ids", &r.RememberIDs, integer[int64](1), "For how many later rounds a repeated `update_id` is a `duplicate`. `async` raises it to `max_staleness`.").withDefault("16"),
		scalar("max_staleness", &r.MaxStaleness, integer[int64](0), "For `async`: how many rounds old an update may be. An older one is rejected as `stale`.").withDefault("0"),
		scalar("staleness", &r.Staleness, choice("inverse_sqrt", "none"), "For `async`: the discount of an update that is s rounds old, 1/√(1+s) or none.").implying("`inverse_sqrt`"),
		scalar("window", &r.Window, duration, "The length of each window. Windows count from the Unix epoch, in UTC."),
		scalar("grace", &r.Grace, duration, "How long after its end, in event time, a window still takes rows.").implying("`0s`"),
		scalar("idle", &r.Idle, duration, "A window that is over by the server's clock closes after this long without rows from a new device.").implying("`1m`, or `window` if shorter"),
	}
}
