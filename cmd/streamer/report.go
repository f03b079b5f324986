package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"
)

// addJSONFlag adds --json, which report obeys.
func (a *app) addJSONFlag(command *cobra.Command) {
	command.Flags().BoolVar(&a.asJSON, "json", false, "print one JSON object in place of text")
}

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
