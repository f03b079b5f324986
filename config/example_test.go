package config_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/config"
)

func Example() {
	ctx, logger := context.Background(), slog.New(slog.DiscardHandler)
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	cfg, err := config.Load("testdata/streamer.yaml", "state.dir="+dir)
	if err != nil {
		log.Fatal(err)
	}
	opened, err := config.Open(ctx, cfg, config.Options{UntilEnd: true, Logger: logger})
	if err != nil {
		log.Fatal(err)
	}
	defer opened.Close()
	summary, err := opened.Run(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(summary.Committed, "rounds of", config.Get[int](cfg, "rounds.goal"), "from", summary.Admitted, "updates")
	// Output: 2 rounds of 2 from 4 updates
}

func TestTheManualQuotesTestedCode(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(text)
	}
	programs := []string{"example_test.go", "../examples/embed/main.go", "../sources/files/example_test.go"}
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../docs/embedding.md"), -1)
	require.Len(t, blocks, len(programs))
	for i, path := range programs {
		for line := range strings.Lines(blocks[i][1]) {
			assert.True(t, strings.Contains(read(path), line), "%s lacks %q", path, line)
		}
	}
}
