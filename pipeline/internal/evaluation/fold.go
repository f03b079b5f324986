package evaluation

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Log reads a pipeline's reports.
func Log(env *setup.Env) feed.Log {
	return feed.Log{Input: feed.Direct{Source: env.Reports}, Retrier: env.Retrier}
}

// NewFolder gives a folder of reports, which have the standard columns whatever the updates have.
func NewFolder(env *setup.Env, judge cut.Judge, observer fold.Observer, start fold.Start) (*fold.Folder, error) {
	// A few numbers need none of the rounds' memory or threads, and no plan worth logging.
	factory := executor.NewFactory(executor.FactoryOptions{Threads: 1, Logger: slog.New(slog.DiscardHandler)})
	local, err := factory.CreateExecutor(executor.Cardinalities{schemas.Server: 1, schemas.Clients: 1})
	if err != nil {
		return nil, err
	}
	folder := fold.New(fold.Local{Executor: local}, Log(env), reading.Settings{Report: true}, false)
	folder.Open(fixedPlan(start), judge, observer)
	folder.LimitExpansion(plan.MaxReport)
	return folder, nil
}

type fixedPlan fold.Start

func (p fixedPlan) Start(*schemas.Update) (fold.Start, error) { return fold.Start(p), nil }
func (fixedPlan) Specs() []schemas.Spec                       { return nil }

// Records gives the record at a position. It is valid until the next call.
type Records func(ledger.Position) (*sources.Record, error)

// Outcome is what the reports of an evaluation come to.
type Outcome struct {
	Metrics, Stats map[string]float64
	// Scarce names the metrics that fewer than half of the devices reported.
	Scarce []string
}

// Fold leads from the positions of a release's reports to their outcome, live and in a replay alike.
func (r *Rule) Fold(ctx context.Context, env *setup.Env, pipeline string, release int64, admitted []*ledger.Admitted, records Records) (Outcome, error) {
	form, err := r.Form(nil, release)
	if err != nil {
		return Outcome{}, err
	}
	if noised, private := form.(privacy.Form); private {
		// The positions keep two sets of reports from sharing their noise.
		noised.SetKey(env.Secret.For(fmt.Appendf(nil, "evaluation %s", setup.JSON(admitted))).Key(pipeline, release, r))
	}
	folder, err := NewFolder(env, cut.NewGranted(rounds.Settings{}, release), fold.Strict{}, fold.Start{Round: release, Form: form})
	if err != nil {
		return Outcome{}, err
	}
	defer folder.Close()
	for _, partition := range admitted {
		for at := range partition.All() {
			record, err := records(at)
			if err == nil {
				err = folder.Row(ctx, at, record)
			}
			if err == nil {
				err = folder.Flush()
			}
			if err != nil {
				return Outcome{}, err
			}
		}
	}
	result, err := folder.Finish()
	return outcomeOf(result), err
}

func outcomeOf(result executor.Result) Outcome {
	scarce, _ := result.Stats[statScarce].([]string)
	return Outcome{numbers(result.Metrics), numbers(result.Stats), scarce}
}

func numbers(values map[string]any) map[string]float64 {
	found := map[string]float64{}
	for name, value := range values {
		if number, is := value.(float64); is {
			found[name] = number
		}
	}
	return found
}

// Stored gives the Records of the log, and the function that frees them. A record that
// retention has removed is feed.ErrGone.
func Stored(ctx context.Context, env *setup.Env) (records Records, free func()) {
	return readFrom(ctx, Log(env), func(partition sources.Partition) sources.Partition { return partition })
}

// StoredOrCopied is Stored, with the copies of those that retention has removed.
func StoredOrCopied(ctx context.Context, env *setup.Env) (records Records, free func()) {
	return readFrom(ctx, env.OriginalsOrCopies(), setup.AmongCopies)
}

func readFrom(ctx context.Context, log feed.Log, nameIn func(sources.Partition) sources.Partition) (records Records, free func()) {
	rereader := feed.NewRereader(log, feed.FreeAtOnce)
	return func(at ledger.Position) (*sources.Record, error) {
		const readAhead = 256
		record, err := rereader.Scanner(nameIn(at.Partition.Value())).At(ctx, at.Offset, readAhead)
		if err != nil {
			return nil, err
		}
		return Copy(record), nil
	}, rereader.Close
}

// Copy gives a record that outlives its batch.
func Copy(record *sources.Record) *sources.Record {
	return &sources.Record{Offset: record.Offset, Timestamp: record.Timestamp, Key: append([]byte{}, record.Key...), Value: append([]byte{}, record.Value...)}
}
