package fleet

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/store"
)

// briefLog only counts its messages.
type briefLog struct {
	store.Exchange
	end int64
}

func (l *briefLog) End(context.Context, store.Channel) (int64, error) { return l.end, nil }

func (l *briefLog) Send(context.Context, store.Channel, func(io.Writer) error) (int64, error) {
	l.end++
	return l.end, nil
}

type emptyBriefs struct{ executor.Divisible }

func (emptyBriefs) Brief(executor.State) any { return nil }

func (emptyBriefs) Settings() []byte { return []byte("{}") }

func TestAStagePointsAtItsBriefEvenInALogThatWasMadeAnew(t *testing.T) {
	log := &briefLog{end: 40}
	c := &Coordinator{options: CoordinatorOptions{Env: new(setup.Env)}, rule: emptyBriefs{}, link: link{Exchange: log}, ctx: t.Context()}
	for round := range int64(4) {
		if round == 2 {
			log.end = 0
		}
		require.NoError(t, c.brief(nil, round+1))
		require.Equal(t, log.end-1, c.stage.BriefAt)
	}
}
