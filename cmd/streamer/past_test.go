package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/sources"
)

func TestOnlyLongReadingShowsProgress(t *testing.T) {
	memory := sources.NewMemory(1)
	memory.Append(0, sources.Record{Value: []byte("x")})
	var shown strings.Builder
	source := showReading(memory, &shown)
	for _, from := range []time.Time{time.Now().Add(time.Hour), {}} {
		source.from = from
		_, err := source.Read(t.Context(), sources.Request{Partition: sources.Partition{Topic: "memory"}})
		require.NoError(t, err)
	}
	assert.Equal(t, "read 2 records\n", shown.String())
}
