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
