package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline/replay"
)

func newRecordCommand(app *app) *cobra.Command {
	var rounds selectionFlags
	command := &cobra.Command{
		Use:   "record CONFIG FILE",
		Short: "Save rounds as a file that replays with no broker",
		Long: `Save rounds as one file: the state before them, their ledger entries and every record that they read.
The file holds individual updates, so guard it as you do the updates topic.`,
		Example: `  streamer record streamer.yaml all.recording
  streamer record streamer.yaml incident.recording --from 120 --to 130`,
		Args: arguments("CONFIG", "FILE"),
		RunE: app.withConfig(func(command *cobra.Command, cfg *config.Config) error {
			selection, err := rounds.selection(command, time.Now())
			if err != nil {
				return err
			}
			path := command.Flags().Arg(1)
			if err := checkReplaceable(path); err != nil {
				return err
			}
			var first, last int64
			err = withShownPast(command.Context(), app, cfg, func(past *config.Past) error {
				return atomicfile.Write(path, func(w io.Writer) (err error) {
					first, last, err = replay.Record(command.Context(), past.Config.ForReplay(), selection, w)
					return err
				})
			})
			if err != nil {
				return unlessInterrupted(err)
			}
			return app.report(map[string]any{"file": path, "first": first, "last": last},
				fmt.Sprintf("Recorded %s in %s.\n", plural.Range(first, last, "round"), path))
		}),
	}
	rounds.addTo(command)
	return command
}

// checkReplaceable lets a recording replace only nothing, or another recording.
func checkReplaceable(path string) error {
	if info, err := os.Stat(path); errors.Is(err, os.ErrNotExist) || (err == nil && info.Mode().IsRegular() && info.Size() == 0) {
		return nil
	}
	recording, err := replay.OpenRecording(path)
	if err != nil {
		return usageError{fmt.Errorf("%s exists and is not a recording, so it is left as it is", path)}
	}
	return recording.Close()
}
