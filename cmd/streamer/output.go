package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"unicode"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
)

// report prints a command's result, as JSON or as text.
func (a *app) report(data any, text string) error {
	if !a.asJSON {
		return a.print("%s", text)
	}
	encoded, err := json.Marshal(data)
	if err != nil {
		return err
	}
	return a.print("%s\n", encoded)
}

// printable keeps text that a device chose from steering a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

// errOutputClosed ends a command whose reader has seen enough. It is no failure.
var errOutputClosed = errors.New("standard output was closed")

// print writes to standard output.
func (a *app) print(format string, args ...any) error {
	_, err := fmt.Fprintf(a.stdout, format, args...)
	if errors.Is(err, syscall.EPIPE) {
		return errOutputClosed
	}
	return err
}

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
