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
	"github.com/fedstreamer/streamer/sources/files"
)

const notRunning = "No `streamer run` is going, so no round can close."

func newStatusCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "status CONFIG",
		Short: "Say what the open round is waiting for",
		Long: `Say what the open round is waiting for. It asks the running pipeline if the config has http.listen.
Otherwise it works that out from the ledger and the updates, and writes nothing.`,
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
			return app.report(snapshot, printable(snapshot.String()))
		}),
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
		case running == 0:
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
	if !snapshot.Ready {
		snapshot.Problems = append(snapshot.Problems, notRunning)
	}
	if unread := source.Unread(); len(unread) > 0 {
		snapshot.Notes = append(snapshot.Notes, fmt.Sprintf("New or changed since a run last looked: %s, starting with %s.", plural.Count(len(unread), "file"), unread[0]))
	}
}
