package isolation

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

var quiet = slog.New(slog.DiscardHandler)

// job is a pipeline and its stores, which count what passes through them.
type job struct {
	t        *testing.T
	config   pipeline.Config
	topic    topic
	ledger   countedLedger
	rejects  rejects
	released *sinks.Memory

	cancel context.CancelFunc
	ended  chan error
}

func newJob(t *testing.T, config pipeline.Config, partitions int, brokerTime bool) *job {
	j := &job{t: t, config: config, released: sinks.NewMemory()}
	j.topic.Memory, j.topic.brokerTime = sources.NewMemory(partitions), brokerTime
	j.config.Source, j.config.Ledger, j.config.Rejects = &j.topic, &j.ledger, &j.rejects
	j.config.Outputs, j.config.Logger = []pipeline.Output{{Manager: j.released}}, quiet
	return j
}

// run starts the pipeline again after each crash.
func (j *job) run(ctx context.Context) error {
	for {
		if _, err := pipeline.Run(ctx, j.config); !errors.Is(err, errCrash) {
			return err
		}
	}
}

func (j *job) start() {
	ctx, cancel := context.WithCancel(j.t.Context())
	j.cancel, j.ended = cancel, make(chan error, 1)
	go func() { j.ended <- j.run(ctx) }()
	synctest.Wait()
}

func (j *job) stop() {
	j.cancel()
	require.NoError(j.t, <-j.ended)
}

func (j *job) entries() (entries []*ledger.Entry) {
	require.NoError(j.t, j.ledger.Read(j.t.Context(), 0, func(data []byte, _ int64) error {
		entry, err := ledger.Decode(data)
		entries = append(entries, entry)
		return err
	}))
	return entries
}

type topic struct {
	*sources.Memory
	brokerTime bool
	// maxBytes, unless 0, makes fetches small.
	maxBytes  int
	bytesRead atomic.Int64
}

func (t *topic) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	if t.maxBytes > 0 {
		request.MaxBytes = t.maxBytes
	}
	batch, err := t.Memory.Read(ctx, request)
	if err == nil {
		batch.BrokerTime = t.brokerTime
		t.bytesRead.Add(int64(batch.Size))
	}
	return batch, err
}

const maxCrashes = 6

var errCrash = errors.New("crashed")

type countedLedger struct {
	pipeline.MemoryLedger
	// crashEvery, unless 0, ends the process at every so many appends, before the entry is stored.
	crashEvery     int64
	appends, bytes atomic.Int64
}

func (l *countedLedger) Append(ctx context.Context, entry []byte) error {
	if count := l.appends.Add(1); l.crashEvery > 0 && count%l.crashEvery == 0 && count/l.crashEvery <= maxCrashes {
		return errCrash
	}
	l.bytes.Add(int64(len(entry)))
	return l.MemoryLedger.Append(ctx, entry)
}

type rejects struct {
	mutex sync.Mutex
	all   []pipeline.Rejected
}

func (r *rejects) WriteRejects(_ context.Context, rejected []pipeline.Rejected) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.all = append(r.all, rejected...)
	return nil
}

// rejectedBytes is the size of the rejections as the topic would hold them.
func (j *job) rejectedBytes() int64 {
	data, err := json.Marshal(j.rejects.all)
	require.NoError(j.t, err)
	return int64(len(data))
}
