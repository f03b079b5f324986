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
	"github.com/fedstreamer/streamer/pipeline/replay"
)

// explainedRounds and explainedRejections bound how far back a fate is known.
const explainedRounds, explainedRejections = 100_000, 1_000_000

func newExplainCommand(app *app) *cobra.Command {
	var search status.Search
	var round roundFlags
	command := &cobra.Command{
		Use:   "explain CONFIG (CLIENT | --round R)",
		Short: "Tell what became of one client, or which updates of a round were odd",
		Long: `Find a client's updates in the source, and tell of each whether it counted, waits, or was rejected and why.
If the pipeline directs its devices, also tell which tasks the client had, and why it had none.

With --round, list that round's updates, oddest first: each one's client, weight, norm, cosine
to the aggregate, agreement with the others, and what the rule did with it. It writes nothing.`,
		Example: `  streamer explain streamer.yaml phone-7
  streamer explain streamer.yaml phone-7 --last 10000 --json
  streamer explain streamer.yaml --round 120`,
		Args: func(command *cobra.Command, args []string) error {
			if command.Flags().Changed("round") {
				return arguments("CONFIG")(command, args)
			}
			return arguments("CONFIG", "CLIENT")(command, args)
		},
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) error {
			if command.Flags().Changed("round") {
				return round.explain(command.Context(), app, cfg, search.Updates)
			}
			search.Client = command.Flags().Arg(1)
			if search.Client == "" || search.Offsets < 0 || search.Updates < 1 {
				return usagef("CLIENT may not be empty, --last negative, or --count below 1")
			}
			ctx := command.Context()
			var updates []status.Explanation
			var device *replay.Device
			err := withShownPast(ctx, app, cfg, func(past *config.Past) (err error) {
				audited := past.Audit()
				audited.Rounds, audited.Rejections = explainedRounds, explainedRejections
				if updates, err = status.Explain(ctx, past.Config.ForReplay(), audited, search); err != nil {
					return err
				}
				device, err = replay.ExplainDevice(ctx, past.Config.ForReplay(), search.Client, search.Updates)
				return err
			})
			if err != nil {
				return unlessInterrupted(err)
			}
			result := map[string]any{"client_id": search.Client, "updates": updates, "standing": device.Standing, "decisions": device.Decisions}
			return app.report(result, describeUpdates(search.Client, updates)+describeDevice(device))
		}),
	}
	command.Flags().Int64Var(&search.Offsets, "last", 0, "read only the newest `N` offsets of each partition (default: all)")
	command.Flags().IntVarP(&search.Updates, "count", "c", 100, "show the client's newest `N` updates, or a round's N oddest")
	command.Flags().Int64Var(&round.round, "round", 0, "explain this `round`, in place of a client")
	command.Flags().BoolVar(&round.reveal, "reveal", false, "with --round, show a private round's updates with no noise")
	return command
}

func describeDevice(device *replay.Device) string {
	var text strings.Builder
	if len(device.Decisions) > 0 {
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "\nDECIDED\tIN ROUND\tDECISION")
		for _, d := range device.Decisions {
			fmt.Fprintf(table, "%s\t%d\t%s\n", d.Time.Format(time.RFC3339), d.Round, printable(d.Detail))
		}
		// A strings.Builder does not fail.
		_ = table.Flush()
	}
	if device.Standing != "" {
		fmt.Fprintf(&text, "\nNow %s.\n", printable(device.Standing))
	}
	return text.String()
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
