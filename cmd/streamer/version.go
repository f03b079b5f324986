package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/kernels"
)

func newVersionCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version, platform and kernels in use",
		Example: "  streamer version",
		Args:    arguments(),
		RunE: func(*cobra.Command, []string) error {
			return app.report(map[string]any{
				"version": release(), "go": runtime.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH,
				"kernels": kernels.Implementation(), "arithmetic": executor.ArithmeticVersion,
			}, version()+"\n")
		},
	}
}

// packagedAs is set by the script that builds the archives.
var packagedAs string

func release() string {
	if build, ok := debug.ReadBuildInfo(); ok && packagedAs == "" && build.Main.Version != "" {
		return build.Main.Version
	}
	return cmp.Or(packagedAs, "(devel)")
}

func version() string {
	return fmt.Sprintf("streamer %s, %s %s/%s, %s kernels, arithmetic version %d",
		release(), runtime.Version(), runtime.GOOS, runtime.GOARCH, kernels.Implementation(), executor.ArithmeticVersion)
}
