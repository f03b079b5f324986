package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/sources"
)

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
