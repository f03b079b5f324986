package files_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/sources/convert"
	"github.com/fedstreamer/streamer/sources/files"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "spool")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	source, err := files.Open(ctx, files.Options{
		Dir:     dir,
		Paths:   []string{"testdata/*.csv"},
		Columns: convert.Columns{ClientID: "device", Weight: "examples"},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()
	summary, err := pipeline.Run(ctx, pipeline.Config{Source: source, Rounds: rounds.Settings{Goal: 2}, UntilEnd: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(summary.Admitted, "updates, the last from", source.Origin(0, 1))
	// Output: 2 updates, the last from testdata/updates.csv, row 2
}
