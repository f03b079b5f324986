package pipeline_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

const crewPartitions = 5

// crew runs a coordinator and workers, inside a synctest bubble.
type crew struct {
	t        *testing.T
	config   pipeline.Config
	source   *sources.Memory
	exchange *memoryExchange
	released *sinks.Memory
	// clock stamps the records, so that their order across partitions is fixed.
	clock int64

	running         sync.WaitGroup
	workers         []crewWorker
	stopCoordinator func()
}

type crewWorker struct {
	*exchangeClient
	stop context.CancelFunc
}

func newCrew(t *testing.T, config pipeline.Config, seed uint64, faultRate float64) *crew {
	c := &crew{t: t, config: config, source: sources.NewMemory(crewPartitions), released: sinks.NewMemory()}
	c.config.Source, c.config.Ledger, c.config.Logger = c.source, new(pipeline.MemoryLedger), quietLogger
	c.exchange = newMemoryExchange(c.source, seed, faultRate)
	t.Cleanup(func() {
		c.running.Wait()
		// Delayed messages still have to land.
		time.Sleep(time.Minute)
	})
	return c
}

func (c *crew) addWorker() crewWorker {
	ctx, stop := context.WithCancel(c.t.Context())
	worker := crewWorker{c.exchange.client(fmt.Sprint("worker ", len(c.workers))), stop}
	c.workers = append(c.workers, worker)
	// A worker's own settings count for nothing.
	config := pipeline.Config{Source: c.source, Rounds: pipeline.Rounds{Goal: 1}, Exchange: worker.exchangeClient, SpoolDir: c.config.SpoolDir, Logger: quietLogger}
	if c.config.Rounds.Window > 0 {
		// The kind of rule is the exception.
		config.Rule = c.config.Rule
	}
	c.running.Go(func() { assert.NoError(c.t, pipeline.RunWorker(ctx, config)) })
	return worker
}

func (c *crew) coordinator() pipeline.Config {
	config := c.config
	config.Exchange, config.Outputs = c.exchange.client("coordinator"), []pipeline.Output{{Name: "memory", Manager: c.released}}
	return config
}

func (c *crew) startCoordinator() {
	ctx, stop := context.WithCancel(c.t.Context())
	stopped := make(chan struct{})
	c.stopCoordinator = func() { stop(); <-stopped }
	c.running.Go(func() {
		defer close(stopped)
		_, err := pipeline.Run(ctx, c.coordinator())
		assert.NoError(c.t, err)
	})
}

func (c *crew) runToEnd() pipeline.Summary {
	config := c.coordinator()
	config.UntilEnd = true
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Hour)
	defer cancel()
	summary, err := pipeline.Run(ctx, config)
	require.NoError(c.t, err)
	require.NoError(c.t, ctx.Err(), "the coordinator is stuck")
	return summary
}

func (c *crew) append(partition int32, records ...sources.Record) {
	for _, record := range records {
		c.clock++
		record.Timestamp = c.clock
		c.source.Append(partition, record)
	}
}

// sendAny sends updates that may be repeats, bad, early, batched or chunked.
func (c *crew) sendAny(random *rand.Rand, count int) {
	one := func() schemas.ClientUpdate {
		u := weighted(update(fmt.Sprint("c", random.IntN(30)), 0, random.NormFloat64(), random.NormFloat64()), float64(random.IntN(5)))
		u.Variables["seen"], u.Metrics = schemas.Scalar(random.Float64()), map[string]float64{"loss": random.Float64()}
		u.Round = 1 + c.clock/9 + random.Int64N(4)
		if random.IntN(15) == 0 {
			u.Variables["w"] = schemas.NewTensor([]float64{1, math.NaN()})
		}
		return u
	}
	for range count {
		u, partition := one(), random.Int32N(crewPartitions)
		if random.IntN(3) > 0 {
			u.Round = 0
		}
		switch record := (sources.Record{Value: encode(c.t, u)}); random.IntN(12) {
		case 0:
			c.append(partition, sources.Record{Key: []byte("junk"), Value: []byte("not Arrow")})
		case 1:
			c.append(partition, record)
			c.append((partition+1)%crewPartitions, record)
		case 2:
			c.append(partition, sources.Record{Value: encode(c.t, one(), one(), one())})
		case 3:
			c.append(partition, inChunks(c.t, u)...)
		case 4:
			c.append(partition, inChunks(c.t, one(), one())...)
		default:
			c.append(partition, record)
		}
	}
}

// disturb has a worker join, leave, die or pause, or restarts the coordinator.
func (c *crew) disturb(random *rand.Rand) {
	at := random.IntN(len(c.workers))
	worker, session := c.workers[at], time.Duration(random.IntN(7))*time.Second
	switch random.IntN(4) {
	case 0:
		c.addWorker()
	case 1:
		worker.stop()
		time.AfterFunc(session, worker.evict)
		if c.workers = slices.Delete(c.workers, at, at+1); len(c.workers) == 0 {
			c.addWorker()
		}
	case 2:
		c.exchange.change(func() { worker.paused = true })
		time.Sleep(session)
		worker.evict()
		c.sendAny(random, 5)
		time.Sleep(session)
		c.exchange.change(func() { worker.paused = false })
		time.Sleep(session / 5)
		worker.rejoin()
	case 3:
		c.stopCoordinator()
		c.startCoordinator()
	}
}

// crewConfigs covers each kind of round.
func crewConfigs(t *testing.T) map[string]pipeline.Config {
	model := schemas.Model{"w": schemas.NewTensor([]float64{1, -1}), "seen": schemas.Scalar(0.0)}
	onRead := []training.Variable{{Match: "seen", Sync: schemas.SynchronizationOnRead}}
	sync := pipeline.Rounds{Goal: 6, Min: 1}
	return map[string]pipeline.Config{
		"no model": {Rounds: sync},
		"clipped values": {Rounds: sync, Model: model, Rule: ruleOf(t, training.Settings{
			Variables: onRead, Aggregate: training.Aggregate{Clip: &training.Bound{Norm: 1, Adaptive: true}, Zero: &training.Bound{Norm: 2.5}},
		})},
		"async": {Rounds: pipeline.Rounds{Mode: "async", Goal: 6, Min: 1, MaxStaleness: 4}, Model: model, Rule: momentum(t)},
	}
}

func TestWorkersCutAndFoldTheRoundsOfOneProcess(t *testing.T) {
	for name, config := range crewConfigs(t) {
		for _, workers := range []int{1, 3, crewPartitions + 1} {
			t.Run(fmt.Sprint(name, "/", workers), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c := newCrew(t, config, 0, 0)
					c.sendAny(rand.New(rand.NewPCG(uint64(workers), 0)), 150)
					for range workers {
						c.addWorker()
					}
					summary := c.runToEnd()

					alone := c.config
					alone.Ledger = nil
					wantSummary, want := runToEnd(t, alone)
					require.Greater(t, len(want), 10)
					assert.Equal(t, want, c.released.Values())
					assert.Equal(t, wantSummary, summary)
				})
			})
		}
	}
}

func TestDisturbedFleetReplaysInOneProcess(t *testing.T) {
	for name, config := range crewConfigs(t) {
		for seed := range uint64(3) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c, random := newCrew(t, config, seed, 0.08), rand.New(rand.NewPCG(seed, 0))
					c.addWorker()
					c.addWorker()
					c.startCoordinator()
					for range 25 {
						c.sendAny(random, 4)
						time.Sleep(time.Duration(random.Int64N(int64(4 * time.Second))))
						c.disturb(random)
					}
					c.stopCoordinator()
					summary := c.runToEnd()
					assert.Zero(t, summary.Open+summary.Unfinished)

					released := c.released.Values()
					require.Greater(t, len(released), 10)
					assert.Equal(t, released, replay(t, c.config, pipeline.Selection{}, pipeline.Trial{}).memory.Values())
				})
			})
		}
	}
}

func TestClientOnTwoPartitionsCountsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrew(t, pipeline.Config{Rounds: pipeline.Rounds{Goal: 2}, Model: modelOf(0)}, 0, 0)
		c.addWorker()
		c.addWorker()
		for partition, u := range []schemas.ClientUpdate{update("a", 1, 1), update("a", 1, 100), update("b", 1, 3)} {
			c.append(int32(partition), sources.Record{Value: encode(t, u)})
		}
		assert.Equal(t, map[schemas.Reason]int64{schemas.ReasonDuplicate: 1}, c.runToEnd().Rejected)
		assert.Equal(t, [][]float64{{2}}, models(c.released.Values()))
	})
}

func TestWorkerThatMissedAGrantAsksForAllAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrew(t, pipeline.Config{Rounds: pipeline.Rounds{Goal: 3}, Model: modelOf(0)}, 0, 0)
		c.addWorker()
		c.startCoordinator()
		for i, value := range []float64{1, 7, 1} {
			c.exchange.change(func() { c.exchange.losingGrants = i == 1 })
			c.append(0, sources.Record{Value: encode(t, update(fmt.Sprint(i), 1, value))})
			time.Sleep(3 * time.Second)
		}
		assert.Equal(t, [][]float64{{3}}, models(c.released.Values()))
	})
}

func TestRecordThatChangedAfterItsSummaryIsCheckedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrew(t, pipeline.Config{Rounds: pipeline.Rounds{Goal: 2}, Model: modelOf(0)}, 0, 0)
		c.append(0, sources.Record{Value: encode(t, update("a", 1, 1))})
		first, coordinator, ended := c.addWorker(), c.coordinator(), make(chan error, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		go func() {
			_, err := pipeline.Run(ctx, coordinator)
			ended <- err
		}()
		time.Sleep(time.Second)
		first.stop()
		first.evict()

		// The next worker finds a log that was cut back, and has grown again.
		c.source = sources.NewMemory(crewPartitions)
		fill(t, c.source, 0, update("a", 1, math.NaN()), update("b", 1, 3))
		c.addWorker()
		assert.ErrorContains(t, <-ended, "holds NaN")
		assert.Empty(t, c.released.Values())
	})
}

func TestRestartAfterRoundsOnWorkersKnowsItsTopic(t *testing.T) {
	// The round ends on the first, a middle and the last record of a batch.
	for goal := 1; goal <= 3; goal++ {
		synctest.Test(t, func(t *testing.T) {
			c := newCrew(t, pipeline.Config{Rounds: pipeline.Rounds{Goal: goal}, Model: modelOf(0)}, 0, 0)
			c.config.Checkpoints = fileState(t, t.TempDir())
			other := sources.NewMemory(crewPartitions)
			for i := range 3 {
				round := int64(1 + i/goal*100)
				fill(t, c.source, 0, update(fmt.Sprint(i), round, 1))
				fill(t, other, 0, update(fmt.Sprint(i), round, 2))
			}
			c.addWorker()
			require.EqualValues(t, 1, c.runToEnd().Round)
			require.EqualValues(t, 1, c.runToEnd().Round)

			recreated := c.coordinator()
			recreated.Source, recreated.UntilEnd = other, true
			_, err := pipeline.Run(t.Context(), recreated)
			assert.ErrorContains(t, err, "holds another record than before")
		})
	}
}

func TestCoordinatorTrafficFollowsPartitionsAndUsedMessagesGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, clients, rounds = 2000, 200, 3
		c := newCrew(t, pipeline.Config{Rounds: pipeline.Rounds{Goal: clients}, Model: modelOf(make([]float64, size)...)}, 0, 0)
		for i := range clients * rounds {
			c.append(int32(i%crewPartitions), sources.Record{Value: encode(t, update(fmt.Sprint(i), 0, make([]float64, size)...))})
		}
		c.addWorker()
		c.startCoordinator()
		time.Sleep(time.Second)
		require.Len(t, c.released.Values(), rounds)
		var used map[store.Channel]int
		c.exchange.change(func() {
			assert.InEpsilon(t, rounds*crewPartitions*size*8, c.exchange.bytes[store.Reports], 0.2)
			used = map[store.Channel]int{store.Orders: len(c.exchange.logs[store.Orders]), store.Reports: len(c.exchange.logs[store.Reports])}
		})

		time.Sleep(2 * time.Minute)
		c.exchange.change(func() {
			assert.EqualValues(t, rounds-2, c.exchange.trimmed[store.Briefs], "the two newest briefs stay")
			for channel, messages := range used {
				assert.GreaterOrEqual(t, int(c.exchange.trimmed[channel]), messages, channel)
			}
		})
	})
}

func TestRulesThatCannotBeMergedAreRefusedAtStart(t *testing.T) {
	config := withStores(goal(3))
	config.Rule = ruleOf(t, training.Settings{Aggregate: training.Aggregate{Method: "median"}})
	assert.ErrorContains(t, pipeline.RunWorker(t.Context(), config), "needs an Exchange")
	config.Exchange = newMemoryExchange(config.Source, 0, 0).client("")
	_, err := pipeline.Run(t.Context(), config)
	assert.ErrorContains(t, err, "median compares every update")
	assert.ErrorContains(t, pipeline.RunWorker(t.Context(), config), "median compares every update")
}
