package gateway

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"
)

func TestBodiesShareTheDiskAndGiveItBack(t *testing.T) {
	dir, data := t.TempDir(), bytes.Repeat([]byte("1234567"), 300_000)
	t.Setenv("TMPDIR", dir)
	room := &store{heap: semaphore.NewWeighted(heapBudget), disk: semaphore.NewWeighted(3_000_000)}
	share := semaphore.NewWeighted(1 << 30)
	first, second := room.newBody(1<<30, share), room.newBody(1<<30, share)
	_, err := copyStream(first, struct{ io.Reader }{bytes.NewReader(data)})
	require.NoError(t, err)
	held, err := first.bytes()
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, held))
	_, err = second.Write(data)
	require.ErrorContains(t, err, "no room")
	names, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, names, "a crash would leave these behind")

	first.close()
	second.close()
	assert.True(t, room.disk.TryAcquire(3_000_000))
	assert.True(t, share.TryAcquire(1<<30))
	assert.True(t, room.heap.TryAcquire(heapBudget))
}

func TestSupersededReleasesLastOnlyWhileDownloadedAndWithinBudget(t *testing.T) {
	releases := &releaseCache{changed: make(chan struct{})}
	publish := func(round int64) *release {
		require.NoError(t, releases.put(round, []byte("{}")))
		pinned, _ := releases.pin()
		pinned.size = supersededBudget / 2
		return pinned
	}
	readable := func(r *release) bool {
		_, err := r.ReadAt(make([]byte, 1), 0)
		return err == nil
	}
	one, two, three, four := publish(1), publish(2), publish(3), publish(4)
	assert.Equal(t, []bool{false, true, true, true}, []bool{readable(one), readable(two), readable(three), readable(four)})
	releases.unpin(three)
	releases.unpin(four)
	assert.Equal(t, []bool{true, false, true}, []bool{readable(two), readable(three), readable(four)})
}

func TestIdleClientsAreForgottenButLimitedOnesAreNot(t *testing.T) {
	limits, now := newClientLimits(0.1, 100, 0), time.Now()
	for i := range 5000 {
		now = now.Add(time.Second)
		use, err := limits.admit(fmt.Sprint(i), requestCost, false, now)
		require.NoError(t, err)
		limits.finish(use, false)
		_, err = limits.admit(fmt.Sprint(max(i-1, 0)), requestCost, false, now)
		require.ErrorContains(t, err, "over its limit")
	}
	assert.LessOrEqual(t, len(limits.clients), 1024)
}
