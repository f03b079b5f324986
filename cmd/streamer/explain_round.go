package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/replay"
)

type roundFlags struct {
	round  int64
	reveal bool
}

// explain shows some updates as text, and all as JSON.
func (f *roundFlags) explain(ctx context.Context, app *app, cfg *config.Config, shown int) error {
	if f.round < 1 || shown < 1 {
		return usagef("--round and --count must be 1 or more")
	}
	var explained *replay.ExplainedRound
	err := withShownPast(ctx, app, cfg, func(past *config.Past) (err error) {
		explained, err = replay.ExplainRound(ctx, past.Config.ForReplay(), f.round, f.reveal)
		return err
	})
	if errors.Is(err, replay.ErrPrivateUpdates) {
		return fmt.Errorf("%w. No privacy guarantee covers that: add --reveal if only those who may read the updates will see it", err)
	} else if err != nil {
		return unlessInterrupted(err)
	}
	return app.report(explained, describeRound(explained, shown))
}

func describeRound(round *replay.ExplainedRound, shown int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Round %d closed by %s at %s, with %s", round.Round, round.ClosedBy, round.Closed.Format(time.RFC3339), plural.Count(len(round.Updates), "update"))
	if total, reasons := describeRejections(pipeline.Summary{Rejected: round.Rejected}); total > 0 {
		fmt.Fprintf(&text, " and %d rejected (%s)", total, reasons)
	}
	if len(round.Updates) == 0 {
		return text.String() + ".\n"
	}
	fmt.Fprintf(&text, ". The aggregate's norm is %.4g.\n\n", round.Norm)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CLIENT\tWEIGHT\tNORM\tCOSINE\tAGREEMENT\tODDNESS\tTREATMENT")
	for _, u := range round.Updates[:min(shown, len(round.Updates))] {
		treatment := u.Treatment
		if u.Staleness > 0 {
			treatment += ", " + plural.Count(u.Staleness, "round") + " old"
		}
		// An id that looks like another must not get that one blocked.
		client := strconv.Quote(u.ClientID)
		if client == `"`+u.ClientID+`"` && !strings.Contains(client, " ") {
			client = u.ClientID
		}
		fmt.Fprintf(table, "%s\t%.6g\t%.4g\t%.3f\t%.3f\t%.1f\t%s\n", client, u.Weight, u.Norm, u.Cosine, u.Agreement, u.Oddness, treatment)
	}
	// A strings.Builder does not fail.
	_ = table.Flush()
	if rest := len(round.Updates) - shown; rest > 0 {
		fmt.Fprintf(&text, "and %d that are less odd\n", rest)
	}
	return text.String()
}
