package helper

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/fedstreamer/streamer/internal/format/masking"
)

func (l *leader) path(name string) string { return filepath.Join(l.options.Dir, name) }

// files gives the content of each in the folder.
func (l *leader) files() map[string][]byte {
	entries, err := os.ReadDir(l.options.Dir)
	require.NoError(l.t, err)
	files := map[string][]byte{}
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(l.path(entry.Name()))
		require.NoError(l.t, err)
	}
	return files
}

// restore writes into the files that exist, as cp does.
func (l *leader) restore(files map[string][]byte) {
	require.NoError(l.t, os.MkdirAll(l.options.Dir, 0o700))
	for name, data := range files {
		require.NoError(l.t, os.WriteFile(l.path(name), data, 0o600))
	}
}

func (l *leader) requireRetired() {
	l.t.Helper()
	for range 2 {
		l.refused(masking.Retired, 9, l.reports(9, "abc"))
		require.Equal(l.t, masking.Retired, l.reason(l.post(masking.SealsRoute, l.request(9, nil))))
		require.Equal(l.t, http.StatusServiceUnavailable, l.get("/healthz").Code)
		require.Contains(l.t, l.get("/metrics").Body.String(), "streamer_helper_stopped 1")
		l.restart()
	}
}

func TestARestoredFolderRetiresItsKey(t *testing.T) {
	for name, restore := range map[string]func(*leader, map[string][]byte){
		"in another place": func(l *leader, backup map[string][]byte) {
			l.options.Dir = l.t.TempDir()
			l.restore(backup)
		},
		"after its removal": func(l *leader, backup map[string][]byte) {
			require.NoError(l.t, os.RemoveAll(l.options.Dir))
			l.restore(backup)
		},
		"over its files": (*leader).restore,
	} {
		t.Run(name, func(t *testing.T) {
			l := newLeader(t)
			l.answered(1, l.reports(1, "abc"))
			backup := l.files()
			l.answered(2, l.reports(2, "abc"))
			l.stop()
			restore(l, backup)
			l.start()
			l.requireRetired()
		})
	}
}

func TestAStoreOverwrittenWhileInUseRetiresItsKey(t *testing.T) {
	l := newLeader(t)
	l.answered(1, l.reports(1, "abc"))
	backup := l.files()
	l.answered(2, l.reports(2, "abc"))
	l.restore(backup)
	l.requireRetired()
}

func TestALeaderThatIsAheadRetiresTheKey(t *testing.T) {
	for _, route := range []string{masking.SealsRoute, masking.BatchRoute} {
		l := newLeader(t)
		l.answered(1, l.reports(1, "abc"))
		backup := l.files()
		l.answered(2, l.reports(2, "abc"))
		l.stop()
		// This leaves no trace, as with a disk's snapshot.
		require.NoError(t, os.Remove(l.path("answered-2")))
		l.restore(backup)
		l.start()

		request := l.request(3, l.reports(3, "abc"))
		request.Answered = 1
		require.Empty(t, l.reason(l.post(masking.SealsRoute, request)))
		request.Answered = 2
		require.Equal(t, masking.Retired, l.reason(l.post(route, request)))
		l.requireRetired()
	}
}

func TestARenamedFolderKeepsItsKey(t *testing.T) {
	l := newLeader(t)
	l.answered(1, l.reports(1, "abc"))
	l.stop()
	require.NoError(t, os.Rename(l.options.Dir, l.options.Dir+"-moved"))
	l.options.Dir += "-moved"
	l.start()
	l.answered(2, l.reports(2, "abc"))
}

// crashing ends the request at the first sign of an answer.
type crashing struct {
	*httptest.ResponseRecorder
	before func()
}

func (c crashing) WriteHeader(int) {
	c.before()
	panic(http.ErrAbortHandler)
}

func TestACrashBetweenTheSyncAndTheAnswerKeepsTheBatch(t *testing.T) {
	for _, marker := range []string{"answered-0", "answered-1"} {
		l := newLeader(t, private(masking.Privacy{NoiseMultiplier: 1, Epsilon: 5, Delta: 1e-6}))
		reports := l.reports(1, "abcd")
		var disk map[string][]byte
		writer := crashing{httptest.NewRecorder(), func() { disk = l.files() }}
		require.Panics(t, func() { l.service.ServeHTTP(writer, l.newPost(masking.BatchRoute, l.request(1, reports))) })
		answer := l.answered(1, reports)

		// The next start sees only what was written by then, with the marker moved or not.
		l.stop()
		l.restore(disk)
		require.NoError(t, os.Rename(l.path("answered-1"), l.path(marker)))
		l.start()
		l.refused(masking.RoundClosed, 1, reports[:3])
		l.refused(masking.ReportReused, 2, reports[:3])
		l.refused(masking.BudgetSpent, 2, l.reports(2, "xyz"))
		assert.Equal(t, answer, l.answered(1, reports))
		assert.FileExists(t, l.path("answered-1"))
	}
}

func TestAFailedWriteStopsAnswersUntilARestart(t *testing.T) {
	l := newLeader(t)
	reports := l.reports(1, "abc")
	l.service.history.folder.db.MaxSize = 1
	round := int64(0)
	for reason := masking.Reason(""); reason != masking.Failed; {
		round++
		require.Less(t, round, int64(repeatRounds), "the store never grew")
		reports = l.reports(round, "abc")
		reason = l.reason(l.post(masking.BatchRoute, l.request(round, reports)))
	}
	l.service.history.folder.db.MaxSize = 0
	l.refused(masking.Failed, round, reports)
	assert.Equal(t, "failed\n", l.get("/healthz").Body.String())
	l.restart()
	assert.Equal(t, 0.75, l.unmask(reports, l.answered(round, reports))[0])
}

func TestCheckingSealsWritesAndSpendsNothing(t *testing.T) {
	l := newLeader(t, private(masking.Privacy{NoiseMultiplier: 1, Epsilon: 8, Delta: 1e-6}))
	l.answered(1, l.reports(1, "abc"))
	reports, before := l.reports(2, "abc"), l.files()
	foreign := newLeader(t).reports(2, "d")
	opened := l.seals(slices.Concat(reports[:1], foreign, []masking.Report{{}}, reports[1:]))
	closed := masking.ErrSeal.Error()
	assert.Equal(t, masking.Opened{Problems: []string{"", closed, closed, "", ""}, Newest: 1}, opened)
	assert.Equal(t, before, l.files())
	l.answered(2, reports)
}

func TestTheFolderStopsGrowing(t *testing.T) {
	l := newLeader(t, private(masking.Privacy{NoiseMultiplier: 1, Epsilon: 1e6, Delta: 1e-6, MaxParticipations: 1e6}))
	db := l.service.history.folder.db
	db.NoSync = true
	// The file grows in steps, so the pages in use are the finer measure.
	var used, sizes []int
	for round := int64(1); round <= 4*repeatRounds; round++ {
		clear(l.masked)
		l.answered(round, l.reports(round, "abc"))
		if round > repeatRounds && round%chargesPerSave == 0 {
			require.NoError(t, db.View(func(tx *bbolt.Tx) error {
				used = append(used, int(tx.Size())/db.Info().PageSize)
				return nil
			}))
			sizes = append(sizes, len(l.files()[storeName]))
		}
	}
	assert.LessOrEqual(t, slices.Max(used), used[0]+3, used)
	assert.LessOrEqual(t, slices.Max(sizes), 64*db.Info().PageSize, sizes)
	assert.Len(t, l.files(), 2)
}

func TestKeygenKeepsItsKeyPrivateAndNeverReplacesIt(t *testing.T) {
	l := newLeader(t)
	info, err := os.Stat(l.path(storeName))
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode().Perm())

	unused := t.TempDir()
	_, err = Keygen(unused)
	require.NoError(t, err)
	for _, dir := range []string{l.options.Dir, unused} {
		_, err = Keygen(dir)
		require.ErrorContains(t, err, "a new key needs a new folder")
	}
	l.answered(1, l.reports(1, "abc"))
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	l, other := newLeader(t), newLeader(t)
	other.stop()
	holding := func(store string) string {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, storeName), []byte(store), 0o600))
		return dir
	}
	noBudget := *l.task
	noBudget.Privacy = &masking.Privacy{NoiseMultiplier: 1e-3}
	task := l.options.Task
	for message, options := range map[string]Options{
		"in use by another helper": l.options,
		"holds no helper key":      {Dir: t.TempDir(), Task: task},
		"its store holds no key":   {Dir: holding(""), Task: task},
		"invalid database":         {Dir: holding("text"), Task: task},
		"cut short":                {Dir: holding(string(other.files()[storeName][:3*os.Getpagesize()])), Task: task},
		"is for the helper key":    {Dir: other.options.Dir, Task: task},
		"it is not a task":         {Dir: other.options.Dir, Task: []byte("name: test")},
		"privacy.epsilon":          {Task: marshal(t, noBudget)},
		"at least 16 characters":   {Token: "\n"},
		"one line":                 {Token: "0123456789\n0123456789"},
		"must not be negative":     {Concurrency: -1},
	} {
		_, err := Open(options)
		assert.ErrorContains(t, err, message)
	}
	other.start()
	other.answered(1, other.reports(1, "abc"))
}
