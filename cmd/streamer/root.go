package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/system/retry"
)

const (
	exitFailure   = 1
	exitWrongCall = 2
)

// app is what all commands share. Data goes to stdout and logs to stderr.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// logger is nil until the command line has been accepted.
	logger *slog.Logger
	level  slog.LevelVar
	asJSON bool
	// overrides are the values of --set.
	overrides []string
}

// usageError is a wrong call, which exits with status 2.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// execute runs a command line and gives its exit status.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	app := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	root := newRootCommand(app)
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil || errors.Is(err, errOutputClosed) || ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return 0
	}
	status, message := exitFailure, oneLine(err.Error())
	switch {
	case errors.As(err, new(*config.Error)):
		status = exitWrongCall
	case app.logger == nil || errors.As(err, new(usageError)):
		status, message = exitWrongCall, fmt.Sprintf("%s (see `%s --help`)", message, command.CommandPath())
	}
	fmt.Fprintln(stderr, "streamer:", message)
	return status
}

func oneLine(text string) string {
	return strings.NewReplacer("\n\nDid you mean this?\n\t", "; did you mean ", "\n\t", " or ", "\n", "; ").Replace(strings.TrimSpace(text))
}

func newRootCommand(app *app) *cobra.Command {
	var level, format string
	root := &cobra.Command{
		Use:   "streamer",
		Short: "Aggregate federated updates from Kafka into rounds, and release the results",
		Example: `  streamer demo                # train a model with simulated devices
  streamer init                # write streamer.yaml
  streamer run streamer.yaml   # run it`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			if err := command.ValidateRequiredFlags(); err != nil {
				return err
			}
			if err := command.ValidateFlagGroups(); err != nil {
				return err
			}
			if err := app.startLogging(level, format); err != nil {
				return err
			}
			command.SetContext(retry.WithReports(command.Context(), retry.Retrier{Logger: app.logger}))
			return nil
		},
	}
	root.SetIn(app.stdin)
	root.SetOut(app.stdout)
	root.SetErr(app.stderr)
	root.SetVersionTemplate("{{.Version}}\n")
	root.PersistentFlags().StringVar(&level, "log-level", "info", "least `level` to log: debug, info, warn or error")
	root.PersistentFlags().StringVar(&format, "log-format", "text", "`format` of the logs: text or json")
	root.AddCommand(newCheckCommand(app), newRunCommand(app), newStatusCommand(app), newExplainCommand(app), newTokenCommand(app))
	root.AddCommand(newReplayCommand(app), newRecordCommand(app), newPlayCommand(app), newRollbackCommand(app), newVersionCommand(app))
	root.AddCommand(newReshapeCommand(app), newPromoteCommand(app), newBlockCommand(app), newUnblockCommand(app))
	// The commands so far end with a report, and the rest do not.
	for _, command := range root.Commands() {
		command.Flags().BoolVar(&app.asJSON, "json", false, "print one JSON object in place of text")
	}
	root.AddCommand(newDemoCommand(app), newInitCommand(app), newProduceCommand(app), newTailCommand(app))
	root.AddCommand(newBrokerCommand(app), newWorkerCommand(app), newGatewayCommand(app))
	root.AddCommand(newTaskCommand(app), newHelperCommand(app), newEnrolCommand(app))
	for _, command := range root.Commands() {
		if strings.Contains(command.Use, " CONFIG") {
			command.Flags().StringArrayVar(&app.overrides, "set", nil, "override a setting, as `key=value`; may be repeated")
		}
	}
	return root
}

// arguments requires exactly the named arguments.
func arguments(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("the %s argument is missing", names[len(args)])
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

// withConfig makes the RunE of a command whose first argument is a config file.
func (a *app) withConfig(run func(*cobra.Command, *config.Config) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		cfg, err := config.Load(args[0], a.overrides...)
		if err != nil {
			return err
		}
		return run(command, cfg)
	}
}

func (a *app) options() config.Options { return config.Options{Stdin: a.stdin, Logger: a.logger} }
