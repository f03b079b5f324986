package main

import (
	"fmt"
	"log/slog"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
)

// logWriter keeps log lines from running into a progress bar.
type logWriter struct{ *app }

func (w logWriter) Write(line []byte) (int, error) {
	erase := ""
	if progress.IsTerminal(w.stderr) {
		erase = "\r\x1b[K"
	}
	_, err := fmt.Fprintf(w.stderr, "%s%s", erase, line)
	return len(line), err
}

func (a *app) startLogging(level, format string) error {
	if err := a.level.UnmarshalText([]byte(level)); err != nil {
		return fmt.Errorf("--log-level is debug, info, warn or error, not %q", level)
	}
	options := &slog.HandlerOptions{Level: &a.level}
	switch format {
	case "text":
		a.logger = slog.New(slog.NewTextHandler(logWriter{a}, options))
	case "json":
		a.logger = slog.New(slog.NewJSONHandler(logWriter{a}, options))
	default:
		return fmt.Errorf("--log-format is text or json, not %q", format)
	}
	return nil
}
