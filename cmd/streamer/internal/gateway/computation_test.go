package gateway_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/cmd/streamer/internal/gateway"
	"github.com/fedstreamer/streamer/executor/backends/mapreduce"
	"github.com/fedstreamer/streamer/executor/backends/native"
	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/internal/testkit/pipelinetest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/schemas"
)

// The gateway has only a config, which knows nothing of the computation.
func TestComputationRunsThroughTheGatewayAsInSimulation(t *testing.T) {
	t.Parallel()
	number, readings := schemas.TensorOf(schemas.Float64), schemas.TensorOf(schemas.Float64, schemas.AnyLength)
	type summary struct {
		Moved float64
		Count int32
	}
	move := federated.Func2("move", number, readings, schemas.StructType{"moved": number, "count": schemas.TensorOf(schemas.Int32)},
		func(_ context.Context, estimate float64, own []float64) (summary, error) {
			return summary{(estimate + own[0]) / 2, int32(len(own))}, nil
		})
	round, err := federated.Define("estimate", schemas.TupleType{schemas.AtServer(number), schemas.AtClients(readings)},
		func(argument federated.Value) federated.Value {
			local := federated.Map(move, federated.Broadcast(argument.At(0)), argument.At(1))
			return federated.Tuple(federated.WeightedMean(local.Field("moved"), local.Field("count")), federated.Sum(local.Field("count")))
		})
	require.NoError(t, err)
	rule, err := mapreduce.NewRule(t.Context(), round, 8.0, mapreduce.RuleOptions{})
	require.NoError(t, err)
	work, err := mapreduce.NewDevice(round)
	require.NoError(t, err)

	p := pipelinetest.New(t, nil, "rounds: {goal: 2}\ngateway: {secret_file: secret}")
	p.Write("secret", "sixteen bytes or more")
	run := func() { p.Run(func(c *pipeline.Config) { c.Rule, c.Model = rule, rule.Model() }) }
	run()
	address, _ := serve(t, p)
	tokens, err := gateway.TokensOf(p.Config())
	require.NoError(t, err)
	data := [][]float64{{16}, {32, 0, 0}}
	devices := make([]*client.Client, len(data))
	for i := range devices {
		token, err := tokens.Issue(fmt.Sprint("device-", i), time.Now().Add(time.Hour))
		require.NoError(t, err)
		devices[i], err = client.NewGateway(client.GatewayConfig{URL: "http://" + address, Token: token})
		require.NoError(t, err)
		defer devices[i].Close()
	}

	// Only the pipeline can tell that this is no update of the computation's.
	stray, err := devices[0].Send(p.Context, schemas.ClientUpdate{Variables: filled(1, 2)})
	require.NoError(t, err)
	var state any = 8.0
	for range 2 {
		for i, device := range devices {
			release, err := device.Next(p.Context)
			require.NoError(t, err)
			update, err := work.Work(p.Context, release, data[i])
			require.NoError(t, err)
			_, err = device.Send(p.Context, update)
			require.NoError(t, err)
		}
		run()
		simulated, err := federated.Runner{Backend: native.New(native.Options{})}.Run(p.Context, round, []any{state, data})
		require.NoError(t, err)
		state = simulated.([]any)[0]
	}
	release, err := devices[0].Next(p.Context)
	require.NoError(t, err)
	require.Equal(t, []float64{23, 23, 4}, []float64{state.(schemas.Tensor).Float(0), release.Model["value"].Float(0), release.Metrics["value"]})
	fate, err := devices[0].Fate(p.Context, stray)
	require.NoError(t, err)
	require.Equal(t, audit.Fate{Status: audit.Rejected, Round: 1, Reason: schemas.ReasonSchema, Detail: `variable "sum_0" is missing`}, fate)
}
