package cut

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Most windows of a sparse history have one device's rows alone. They must not use up
// its share while they wait for the backlog to be read.
func TestASparseBacklogIsReleasedWholeAndInOrder(t *testing.T) {
	const windows = 2*maxAlone + 3000
	s := &scenario{t: t}
	s.play("rounds mode=window window=1s idle=1m")
	s.play("wait 24h")
	var want []string
	for i := range windows {
		rows, clients := fmt.Sprintf("%c at=%ds", 'a'+i%2, i), string(rune('a'+i%2))
		if i%100 == 99 {
			rows, clients = fmt.Sprintf("a at=%ds, b at=%ds", i, i), "a b"
		}
		s.play("arrive " + rows)
		want = append(want, clients)
	}
	s.play("read")
	s.play("wait 1m")

	var got []string
	for line := range strings.Lines(s.transcript.String()) {
		require.NotContains(t, line, "rejected")
		if _, clients, closes := strings.Cut(strings.TrimSpace(line), ") with "); closes {
			got = append(got, clients)
		}
	}
	assert.Equal(t, want, got)
}

// The ledger does not say that such a window has closed, so a restart opens it again.
func TestARowForADeferredWindowOfAHistoryHasOneFate(t *testing.T) {
	s := &scenario{t: t, busy: true}
	for _, line := range []string{"rounds mode=window window=1s idle=1m", "wait 24h", "send a at=24h", "wait 1m"} {
		s.play(line)
	}
	for i := range deferAlone {
		s.play(fmt.Sprintf("send x at=%ds", i))
	}
	for _, line := range []string{"wait 1m", "send b at=999s", "progress", "restart", "send c at=999s"} {
		s.play(line)
	}
	s.busy = false
	s.play("wait 1m")
	transcript := s.transcript.String()
	assert.Equal(t, 1, strings.Count(transcript, "b counts")+strings.Count(transcript, "b is rejected"))
	assert.Equal(t, 1, strings.Count(transcript, "c counts"))
}
