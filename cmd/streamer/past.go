package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/sources"
)

// withPast calls use with a pipeline's past, and closes that afterwards.
func withPast(ctx context.Context, app *app, cfg *config.Config, use func(*config.Past) error) error {
	past, err := config.OpenPast(ctx, cfg, app.options())
	if err != nil {
		return err
	}
	err = use(past)
	return errors.Join(err, past.Close())
}

// withRecording calls use with a recording, and with what it takes of a config.
func withRecording(app *app, cfg *config.Config, path string, use func(*replay.Recording, replay.Config) error) error {
	parts, err := cfg.Offline(app.options())
	if err != nil {
		return err
	}
	recording, err := replay.OpenRecording(path)
	if err != nil {
		return err
	}
	defer recording.Close()
	return use(recording, parts.ForReplay())
}

// unlessInterrupted keeps an unfinished job from exiting as a success.
func unlessInterrupted(err error) error {
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted before the end")
	}
	return err
}

// quietFor keeps short work from showing any progress.
const quietFor = 2 * time.Second

// shownSource shows how many records a command has read, once that takes a while.
type shownSource struct {
	sources.Source
	from time.Time

	mutex   sync.Mutex
	display *progress.Display
	records int64
}

func showReading(source sources.Source, to io.Writer) *shownSource {
	return &shownSource{Source: source, from: time.Now().Add(quietFor), display: progress.New(to, "records")}
}

func (s *shownSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	batch, err := s.Source.Read(ctx, request)
	if err != nil {
		return nil, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.records += int64(len(batch.Records))
	if time.Now().After(s.from) {
		s.display.Show(s.records, -1, fmt.Sprintf("read %d records", s.records))
	}
	return batch, nil
}

// withShownPast is withPast for a command that has no progress of its own.
func withShownPast(ctx context.Context, app *app, cfg *config.Config, use func(*config.Past) error) error {
	return withPast(ctx, app, cfg, func(past *config.Past) error {
		shown := showReading(past.Config.Source, app.stderr)
		defer shown.display.Clear()
		past.Config.Source = shown
		return use(past)
	})
}

// selectionFlags choose rounds by number or by time.
type selectionFlags struct {
	from, to     int64
	since, until string
}

func (f *selectionFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.Int64Var(&f.from, "from", 0, "first `round` (default: the oldest within reach)")
	flags.Int64Var(&f.to, "to", 0, "last `round` (default: the newest)")
	flags.StringVar(&f.since, "since", "", "only rounds that closed at or after this `time`: 2026-03-04T10:00:00Z, 2026-03-04 (UTC), or 2h for two hours ago")
	flags.StringVar(&f.until, "until", "", "only rounds that closed at or before this `time`; a date alone means its end")
}

func (f *selectionFlags) selection(command *cobra.Command, now time.Time) (s replay.Selection, err error) {
	s.From, s.To = f.from, f.to
	if f.from < 0 || (command.Flags().Changed("to") && f.to < max(f.from, 1)) {
		return s, usagef("--from and --to are rounds, which count from 1, and --to may not be below --from")
	}
	if s.Since, err = parseMoment("since", f.since, now, 0); err != nil {
		return s, err
	}
	if s.Until, err = parseMoment("until", f.until, now, 24*time.Hour-time.Nanosecond); err != nil {
		return s, err
	}
	if !s.Until.IsZero() && s.Until.Before(s.Since) {
		return s, usagef("--until is before --since")
	}
	return s, nil
}

// parseMoment reads a time, or a duration before now. A date alone means that
// far into its day.
func parseMoment(flag, text string, now time.Time, intoDay time.Duration) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil {
		return now.Add(-ago.Abs()), nil
	}
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return day.Add(intoDay), nil
	}
	for _, separator := range []string{"T", " "} {
		for _, clock := range []string{"15:04:05Z07:00", "15:04Z07:00", "15:04:05", "15:04"} {
			if moment, err := time.Parse(time.DateOnly+separator+clock, text); err == nil {
				return moment, nil
			}
		}
	}
	return time.Time{}, usagef("--%s takes a time such as 2026-03-04T10:00:00Z, a date, or a duration such as 2h, not %q", flag, text)
}
