package main

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/status"
	"github.com/fedstreamer/streamer/config"
)

// explainedRounds and explainedRejections bound how far back a fate is known.
const explainedRounds, explainedRejections = 100_000, 1_000_000

func newExplainCommand(app *app) *cobra.Command {
	var search status.Search
	command := &cobra.Command{
		Use:   "explain CONFIG CLIENT",
		Short: "Tell what became of one client's updates",
		Long:  `Find a client's updates in the source, and tell of each whether it counted, waits, or was rejected and why. It writes nothing.`,
		Example: `  streamer explain streamer.yaml phone-7
  streamer explain streamer.yaml phone-7 --last 10000 --json`,
		Args: arguments("CONFIG", "CLIENT"),
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) error {
			search.Client = command.Flags().Arg(1)
			if search.Client == "" || search.Offsets < 0 || search.Updates < 1 {
				return usagef("CLIENT may not be empty, --last negative, or --count below 1")
			}
			ctx := command.Context()
			var updates []status.Explanation
			err := withShownPast(ctx, app, cfg, func(past *config.Past) (err error) {
				audited := past.Audit()
				audited.Rounds, audited.Rejections = explainedRounds, explainedRejections
				updates, err = status.Explain(ctx, past.Config.ForReplay(), audited, search)
				return err
			})
			if err != nil {
				return unlessInterrupted(err)
			}
			return app.report(map[string]any{"client_id": search.Client, "updates": updates}, describeUpdates(search.Client, updates))
		}),
	}
	command.Flags().Int64Var(&search.Offsets, "last", 0, "read only the newest `N` offsets of each partition (default: all)")
	command.Flags().IntVarP(&search.Updates, "count", "c", 100, "show the client's newest `N` updates")
	return command
}

func describeUpdates(client string, updates []status.Explanation) string {
	if len(updates) == 0 {
		return fmt.Sprintf("No update from %q was found. It sent none, used another id or topic, or retention has removed them.\n", client)
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SENT\tTOPIC/PARTITION:OFFSET\tROW\tFOR ROUND\tWHAT BECAME OF IT")
	for _, u := range updates {
		sent, round := "", "any"
		if !u.Sent.IsZero() {
			sent = u.Sent.Format(time.RFC3339)
		}
		if u.ForRound != 0 {
			round = strconv.FormatInt(u.ForRound, 10)
		}
		fmt.Fprintf(table, "%s\t%s/%d:%d\t%d\t%s\t%s\n", sent, u.Topic, u.Index, u.Offset, u.Row, round, printable(strings.ReplaceAll(u.Outcome, "\n", " ")))
	}
	// A strings.Builder does not fail.
	_ = table.Flush()
	return text.String()
}
