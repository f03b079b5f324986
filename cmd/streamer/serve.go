package main

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/status"
	"github.com/fedstreamer/streamer/config"
)

// serveStatus starts the status page of a pipeline that is about to run.
func serveStatus(app *app, cfg *config.Config, opened *config.Pipeline) (*status.Server, error) {
	options := status.Options{
		Name: config.Get[string](cfg, "name"), Logger: app.logger,
		// The demo has a page even if its config names no address.
		Listen: cmp.Or(config.Get[string](cfg, "http.listen"), "127.0.0.1:0"),
		Token:  config.Get[string](cfg, "http.token"), Pprof: config.Get[bool](cfg, "http.pprof"),
		ChartsFile: filepath.Join(config.Get[string](cfg, "state.dir"), "charts.json"),
		LookUp: func(ctx context.Context, client string) ([]status.Explanation, error) {
			// The bounds keep a look-up from reading a whole topic.
			return status.Explain(ctx, opened.Config.ForReplay(), opened.Audit(), status.Search{Client: client, Offsets: 20_000, Updates: 50})
		},
	}
	return status.Serve(options, &opened.Config)
}
