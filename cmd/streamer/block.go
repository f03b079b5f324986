package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/config"
)

func newBlockCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "block CONFIG CLIENT",
		Short: "Keep a client out of all later rounds and evaluations",
		Long: `Have a client's updates and reports rejected as blocked, with those that wait or are in the
open round, and give it no more tasks. Rounds that have been committed stay as they are:
roll back to undo them. Sliding windows keep its rows in the panes that have closed.`,
		Example: `  streamer block streamer.yaml phone-7`,
		Args:    arguments("CONFIG", "CLIENT"),
		RunE:    setBlocked(app, true, (*config.Past).Block, "Blocked %q. Nothing more that it sends or has waiting will count.\n", "%q is blocked already.\n"),
	}
}

func newUnblockCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:     "unblock CONFIG CLIENT",
		Short:   "Let a blocked client take part again",
		Long:    `End a client's block. The updates that were rejected meanwhile stay so.`,
		Example: `  streamer unblock streamer.yaml phone-7`,
		Args:    arguments("CONFIG", "CLIENT"),
		RunE:    setBlocked(app, false, (*config.Past).Unblock, "Unblocked %q.\n", "%q is not blocked.\n"),
	}
}

func setBlocked(app *app, blocked bool, act func(*config.Past, context.Context, string) (bool, error), ifChanged, ifNot string) func(*cobra.Command, []string) error {
	return app.withConfig(func(command *cobra.Command, cfg *config.Config) error {
		client, changed := command.Flags().Arg(1), false
		if client == "" {
			return usagef("CLIENT may not be empty")
		}
		err := withPast(command.Context(), app, cfg, func(past *config.Past) (err error) {
			changed, err = act(past, command.Context(), client)
			return err
		})
		if err != nil {
			return unlessInterrupted(err)
		}
		format := ifNot
		if changed {
			format = ifChanged
		}
		return app.report(map[string]any{"client_id": client, "blocked": blocked, "changed": changed}, fmt.Sprintf(format, client))
	})
}
