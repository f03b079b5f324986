package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/status"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/internal/wiring"
	"github.com/fedstreamer/streamer/pipeline"
)

const notRunning = "No `streamer run` is going, so no round can close."

func newStatusCommand(app *app) *cobra.Command {
	var overrides []string
	command := &cobra.Command{
		Use:   "status CONFIG",
		Short: "Say what the open round is waiting for",
		Long: `Say what the open round is waiting for. It asks the running pipeline if the config has http.listen.
Otherwise it works that out from the ledger and the updates, and writes nothing.`,
		Example: `  streamer status streamer.yaml
  streamer status streamer.yaml --json | jq .status.partitions`,
		Args: arguments("CONFIG"),
		RunE: func(command *cobra.Command, args []string) error {
			cfg, err := config.Load(args[0], overrides...)
			if err != nil {
				return err
			}
			snapshot, answered := askOwner(command.Context(), cfg)
			if !answered {
				if snapshot, err = inspect(command.Context(), app, cfg); err != nil {
					return unlessInterrupted(err)
				}
			}
			return app.report(snapshot, printable(snapshot.String()))
		},
	}
	addSetFlag(command, &overrides)
	app.addJSONFlag(command)
	return command
}

// askOwner is answered only by this pipeline's owner, at the config's address.
func askOwner(ctx context.Context, cfg *config.Config) (snapshot status.Snapshot, answered bool) {
	host, port, _ := net.SplitHostPort(cfg.HTTP.Listen)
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
	request.Header.Set("Authorization", "Bearer "+cfg.HTTP.Token)
	// No proxy and no redirect, so that the token goes to that address alone.
	answer, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return snapshot, false
	}
	defer answer.Body.Close()
	err = json.NewDecoder(answer.Body).Decode(&snapshot)
	return snapshot, err == nil && snapshot.Name == cfg.Name && snapshot.Status.Phase != pipeline.StandingBy
}

func inspect(ctx context.Context, app *app, cfg *config.Config) (snapshot status.Snapshot, err error) {
	err = withShownPast(ctx, app, cfg, func(past pipeline.Config, connection *wiring.Connection) error {
		inspected, err := pipeline.Inspect(ctx, past)
		if err != nil {
			return err
		}
		now := time.Now()
		snapshot = status.Snapshot{Name: cfg.Name, Time: now, Status: inspected, Verdict: status.Describe(inspected, now), Distributed: cfg.Executor.Distributed}
		if cfg.ReadsFiles() {
			return inspectFiles(connection, &snapshot)
		}
		client, err := kafka.Dial(ctx, connection.Cluster)
		if err != nil {
			return err
		}
		defer client.Close()
		running, err := client.GroupSize(ctx, cfg.Name)
		switch snapshot.Ready = running > 0; {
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

func inspectFiles(connection *wiring.Connection, snapshot *status.Snapshot) error {
	files, err := connection.ReadOnlyFiles()
	if err != nil {
		return err
	}
	if snapshot.Ready = files.Running(); !snapshot.Ready {
		snapshot.Problems = append(snapshot.Problems, notRunning)
	}
	if unread := files.Unread(); len(unread) > 0 {
		snapshot.Notes = append(snapshot.Notes, fmt.Sprintf("New or changed since a run last looked: %s, starting with %s.", plural.Count(len(unread), "file"), unread[0]))
	}
	return nil
}
