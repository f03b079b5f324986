package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/demo"
	"github.com/fedstreamer/streamer/config"
)

type secureDemoFlags struct {
	on     bool
	helper demo.Helper
}

func (f *secureDemoFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.BoolVar(&f.on, "secure", false, "use secure aggregation; --dir is then streamer-demo-secure")
	flags.StringVar(&f.helper.Dir, "helper-dir", "", "the helper's `folder` (default: helper in --dir)")
	flags.StringVar(&f.helper.Address, "helper-address", demo.HelperAddress, "the `address` of a helper that runs as a process of its own")
}

func (f *secureDemoFlags) apply(command *cobra.Command, d *demoRun) error {
	given := command.Flags().Changed
	if !f.on {
		if given("helper-dir") || given("helper-address") {
			return usagef("--helper-dir and --helper-address need --secure")
		}
		return nil
	}
	address, err := url.Parse("https://" + f.helper.Address)
	if err != nil || address.Host != f.helper.Address || address.Hostname() == "" || address.Port() == "" {
		return usagef("--helper-address must be host:port, not %q", f.helper.Address)
	}
	if !given("dir") {
		d.dir += "-secure"
	}
	f.helper.Dir = cmp.Or(f.helper.Dir, filepath.Join(d.dir, "helper"))
	d.helper = &f.helper
	return nil
}

// taskPath is empty unless the demo is secure.
func (d *demoRun) taskPath() string {
	if d.helper == nil {
		return ""
	}
	return demo.TaskPath(d.dir)
}

// startHelper gives the config with that helper's URL.
func (d *demoRun) startHelper(ctx context.Context) (cfg *config.Config, stop func() error, err error) {
	address, stop, err := d.helper.Start(ctx, d.app.logger)
	if err != nil {
		return nil, nil, fmt.Errorf("starting the demo's helper: %w", err)
	}
	if cfg, err = d.load("secure.helper=" + address); err != nil {
		return nil, nil, errors.Join(err, stop())
	}
	fmt.Fprintf(d.app.stderr, "The helper is at %s. In real use another organisation runs it.\n", address)
	return cfg, stop, nil
}

// helperHint follows a line that suggests `streamer run`.
func (d *demoRun) helperHint() string {
	if d.helper == nil {
		return ""
	}
	words := d.helper.ServeArguments()
	for i, word := range words {
		words[i] = shellWord(word)
	}
	return "Beside it, run the helper:\n  streamer " + strings.Join(words, " ") + "\n"
}

// reporter shows progress, and after a secure demo's first round what the topic holds.
func (d *demoRun) reporter(ctx context.Context, devices *demo.Devices) func(demo.Progress) {
	pending := d.helper != nil
	return func(now demo.Progress) {
		d.show(now)
		if !pending || now.Round <= d.firstRound {
			return
		}
		pending = false
		if text, err := devices.ShowMasked(ctx); err == nil {
			fmt.Fprint(logWriter{d.app}, text)
		} else if ctx.Err() == nil {
			d.app.logger.Warn("cannot show a masked update", "error", err)
		}
	}
}
