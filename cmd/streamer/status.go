package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/status"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/sources/files"
)

const notRunning = "No `streamer run` is going, so no round can close."

func newStatusCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "status CONFIG",
		Short: "Say what the open round is waiting for",
		Long: `Say what the open round is waiting for. It asks the running pipeline if the config has http.listen.
Otherwise it works that out from the ledger and the updates, and writes nothing. It also names the
oldest round that replay and rollback can reach, and any tasks that are out, open evaluations,
stable release and blocks.`,
		Example: `  streamer status streamer.yaml
  streamer status streamer.yaml --json | jq .status.partitions`,
		Args: arguments("CONFIG"),
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) error {
			snapshot, answered := askOwner(command.Context(), cfg)
			if !answered {
				var err error
				if snapshot, err = inspect(command.Context(), app, cfg); err != nil {
					return unlessInterrupted(err)
				}
			}
			report := statusReport{Snapshot: snapshot}
			report.addReach(command.Context(), app, cfg)
			return app.report(report, printable(report.String()))
		}),
	}
}

// statusReport is what `status --json` prints.
type statusReport struct {
	status.Snapshot
	// OldestRound is the oldest within reach, or 0 if that is unknown.
	OldestRound int64 `json:"oldest_round,omitempty"`
}

// reachWithin keeps a long ledger, or a broker that is down, from holding up the rest of a status.
const reachWithin = 10 * time.Second

func (r *statusReport) addReach(ctx context.Context, app *app, cfg *config.Config) {
	ctx, cancel := context.WithTimeout(ctx, reachWithin)
	defer cancel()
	err := withPast(ctx, app, cfg, func(past *config.Past) (err error) {
		r.OldestRound, err = replay.OldestRound(ctx, past.Config.ForReplay())
		return err
	})
	switch {
	case err != nil:
		r.Notes = append(r.Notes, fmt.Sprint("The oldest round within reach is unknown: ", err))
	case r.OldestRound < r.Status.Round:
		r.Notes = append(r.Notes, fmt.Sprintf("The oldest round within reach is round %d.", r.OldestRound))
	case r.OldestRound > 1:
		r.Notes = append(r.Notes, "No round is within reach of a replay: retention has removed their updates.")
	}
}

// askOwner is answered only by this pipeline's owner, at the config's address.
func askOwner(ctx context.Context, cfg *config.Config) (snapshot status.Snapshot, answered bool) {
	host, port, _ := net.SplitHostPort(config.Get[string](cfg, "http.listen"))
	if port == "" || port == "0" {
		return snapshot, false
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(host, port)+"/api/status", nil)
	if err != nil {
		return snapshot, false
	}
	request.Header.Set("Authorization", "Bearer "+config.Get[string](cfg, "http.token"))
	// No proxy and no redirect, so that the token goes to that address alone.
	answer, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return snapshot, false
	}
	defer answer.Body.Close()
	err = json.NewDecoder(answer.Body).Decode(&snapshot)
	return snapshot, err == nil && snapshot.Name == config.Get[string](cfg, "name") && snapshot.Status.Phase != pipeline.StandingBy
}

func inspect(ctx context.Context, app *app, cfg *config.Config) (snapshot status.Snapshot, err error) {
	name := config.Get[string](cfg, "name")
	err = withShownPast(ctx, app, cfg, func(past *config.Past) error {
		inspected, err := pipeline.Inspect(ctx, past.Config)
		if err != nil {
			return err
		}
		now := time.Now()
		snapshot = status.Snapshot{Name: name, Time: now, Status: inspected, Verdict: status.Describe(inspected, now), Distributed: config.Get[bool](cfg, "executor.distributed")}
		if source, readsFiles := past.Config.Source.(*shownSource).Source.(*files.Source); readsFiles {
			inspectFiles(source, &snapshot)
			return nil
		}
		client, err := kafka.Dial(ctx, past.Cluster)
		if err != nil {
			return err
		}
		defer client.Close()
		running, err := client.GroupSize(ctx, name)
		snapshot.Ready = running > 0
		switch {
		case err != nil:
			snapshot.Notes = append(snapshot.Notes, fmt.Sprint("Whether the pipeline is running is unknown: ", err))
		case running == 0 && !inspected.Devices.Done:
			snapshot.Problems = append(snapshot.Problems, notRunning)
		case running > 1:
			snapshot.Notes = append(snapshot.Notes, fmt.Sprintf("Beside the owner there are standbys: %d.", running-1))
		}
		return nil
	})
	return snapshot, err
}

func inspectFiles(source *files.Source, snapshot *status.Snapshot) {
	snapshot.Ready = source.Running()
	if !snapshot.Ready && !snapshot.Status.Devices.Done {
		snapshot.Problems = append(snapshot.Problems, notRunning)
	}
	if unread := source.Unread(); len(unread) > 0 {
		snapshot.Notes = append(snapshot.Notes, fmt.Sprintf("New or changed since a run last looked: %s, starting with %s.", plural.Count(len(unread), "file"), unread[0]))
	}
}
