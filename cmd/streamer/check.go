package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/gateway"
	"github.com/fedstreamer/streamer/config"
)

func newCheckCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "check CONFIG",
		Short: "Validate a config",
		Long: `Validate a config, with the model and TLS files that it names, and say what it would do.
It needs no broker and writes nothing. Warnings do not change the exit status.`,
		Example: `  streamer check streamer.yaml
  streamer check streamer.yaml --set aggregate.method=median
  streamer check streamer.yaml --json | jq .warnings`,
		Args: arguments("CONFIG"),
		RunE: app.withConfig(func(_ *cobra.Command, cfg *config.Config) error {
			report, err := cfg.Check()
			if err != nil {
				return err
			}
			report.Warnings = append(report.Warnings, gateway.Warnings(cfg)...)
			for _, warning := range report.Warnings {
				fmt.Fprintln(app.stderr, "warning:", warning)
			}
			text := report.File + " is valid.\n"
			for _, line := range report.Summary {
				text += fmt.Sprintf("  %-8s %s\n", line.Label, line.Text)
			}
			return app.report(report, text)
		}),
	}
}
