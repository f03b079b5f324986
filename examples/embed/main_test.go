package main

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/schemas"
)

func TestReleasesTheMedian(t *testing.T) {
	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	defer stop()
	kafka, name, ended := kafkatest.Cluster(t), kafkatest.Name(t), make(chan error, 1)
	go func() { ended <- run(ctx, kafka, name) }()

	device, err := client.NewKafka(ctx, client.KafkaConfig{Cluster: kafka, Name: name})
	require.NoError(t, err)
	defer device.Close()
	for _, w := range []float64{1, 2, 100} {
		_, err := device.Send(ctx, schemas.ClientUpdate{ClientID: fmt.Sprint(w), Variables: schemas.Model{"w": schemas.Scalar(w)}})
		require.NoError(t, err)
	}
	release, err := device.Next(ctx)
	require.NoError(t, err)
	assert.Equal(t, []float64{2}, release.Model["w"].Floats())
	stop()
	assert.NoError(t, <-ended)
}
