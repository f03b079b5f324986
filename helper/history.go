package helper

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"go.etcd.io/bbolt"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/masking"
)

// repeatRounds is how far behind the newest round a batch can still be repeated.
const repeatRounds = 256

var (
	// batchesBucket maps a round to the digest of the batch that was answered for it.
	batchesBucket = []byte("batches")
	// reportsBucket has a bucket for each round whose reports may still count. That holds
	// the round's model under modelKey, and the hash of each report that has counted.
	reportsBucket = []byte("reports")
	modelKey      = []byte("model")
	counted       = []byte{1}
)

// history is what the helper has answered, and the rules between batches.
type history struct {
	folder *folder
	task   *masking.Task
	secret privacy.Secret
	logger *slog.Logger

	// writing orders the changes to the store and to the fields below, which are read without it.
	writing sync.Mutex
	newest  atomic.Int64
	budget  atomic.Pointer[budget]
	// stopped is the answer to every request, once the key is retired or the store has failed.
	stopped atomic.Pointer[masking.Refusal]
}

func loadHistory(folder *folder, task *masking.Task, secret privacy.Secret, logger *slog.Logger) (*history, error) {
	h := &history{folder: folder, task: task, secret: secret, logger: logger}
	var retired string
	err := folder.db.View(func(tx *bbolt.Tx) error {
		budget, err := loadBudget(tx, task)
		if err != nil {
			return err
		}
		h.budget.Store(budget)
		h.newest.Store(newestIn(tx))
		meta := tx.Bucket(metaBucket)
		if retired = string(meta.Get(retiredKey)); retired == "" {
			retired, err = folder.signOfRestore(meta, newestIn(tx))
		}
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case retired != "":
		return h, h.retire(retired)
	default:
		return h, folder.mark(h.newest.Load())
	}
}

func newestIn(tx *bbolt.Tx) int64 {
	round, _ := tx.Bucket(batchesBucket).Cursor().Last()
	return decodeNumber(round)
}

// check is nil while the helper may answer.
func (h *history) check() error {
	if refusal := h.stopped.Load(); refusal != nil {
		return refusal
	}
	return nil
}

// compare retires the key if the leader has had an answer that the store does not know.
func (h *history) compare(answered int64) error {
	if answered <= h.newest.Load() {
		return h.check()
	}
	h.writing.Lock()
	defer h.writing.Unlock()
	if err := h.check(); err != nil {
		return err
	}
	why := fmt.Sprintf("the leader has had an answer for round %d, and the store ends at round %d", answered, h.newest.Load())
	if err := h.retire(why); err != nil {
		h.logger.Error("cannot record that the key is retired: do not start this helper again", "error", err)
	}
	return h.check()
}

func (h *history) retire(why string) error {
	h.stopForGood(why)
	return h.folder.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(metaBucket).Put(retiredKey, []byte(why)) })
}

func (h *history) stopForGood(why string) {
	h.stopped.Store(refuse(masking.Retired, "its key is retired, because %s. It needs a new key and a new task", why))
	h.logger.Error("the key is retired, and no batch will be answered", "because", why)
}

// problemOf says what earlier batches hold against a report. An honest leader can lack that, if
// it never committed one of them. It is only advice: record has the last word.
func (h *history) problemOf(report masking.Report) (problem string) {
	problem = h.budget.Load().problemOf(report.Client)
	if problem != "" {
		return problem
	}
	_ = h.folder.db.View(func(tx *bbolt.Tx) error {
		hash, ofRound := report.Hash(), tx.Bucket(reportsBucket).Bucket(encodeNumber(report.Round))
		if ofRound != nil && ofRound.Get(hash[:]) != nil {
			problem = masking.ProblemReused
		}
		return nil
	})
	return problem
}

// record returns no error only if the batch is on disk as its round's one batch.
func (h *history) record(b *batch) (isRepeat bool, err error) {
	h.writing.Lock()
	defer h.writing.Unlock()
	if err := h.check(); err != nil {
		return false, err
	}
	isRepeat, err = h.write(b)
	if _, isRefusal := errors.AsType[*masking.Refusal](err); err != nil && !isRefusal {
		// After a failed sync, what the store shows may not be what the disk holds.
		h.stopped.Store(refuse(masking.Failed, "it cannot write to its folder, and must be restarted"))
		h.logger.Error("cannot write to the folder: mend that, and restart the helper", "error", err)
		return false, h.check()
	}
	return isRepeat, err
}

func (h *history) write(b *batch) (isRepeat bool, err error) {
	tx, err := h.folder.db.Begin(true)
	if err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback() }()
	newest := h.newest.Load()
	if newestIn(tx) != newest {
		// Writing to such a store is unsafe. The marker retires the key at the next start.
		h.stopForGood("its store was overwritten while it ran")
		return false, h.check()
	}
	batches := tx.Bucket(batchesBucket)
	if bytes.Equal(batches.Get(encodeNumber(b.round)), b.digest[:]) {
		return true, h.recallNoise(tx, b)
	}
	if b.round <= newest {
		return false, refuse(masking.RoundClosed, "round %d is closed to this batch, since round %d has been answered", b.round, newest)
	}
	if err := countReports(tx.Bucket(reportsBucket), b); err != nil {
		return false, err
	}
	budget, err := h.budget.Load().charge(tx, b, h.drawNoise)
	if err != nil {
		return false, err
	}
	if err := batches.Put(encodeNumber(b.round), b.digest[:]); err != nil {
		return false, err
	}
	if err := h.forget(tx, b.round); err != nil {
		return false, err
	}
	if err := tx.Commit(); err != nil {
		return false, err
	}
	h.newest.Store(b.round)
	h.budget.Store(budget)
	return false, h.folder.mark(b.round)
}

func countReports(rounds *bbolt.Bucket, b *batch) error {
	for _, group := range b.groups {
		seen, err := rounds.CreateBucketIfNotExists(encodeNumber(group.round))
		if err != nil {
			return err
		}
		if model := seen.Get(modelKey); model != nil && !bytes.Equal(model, group.model[:]) {
			return refuse(masking.MixedModels, "reports of round %d in an earlier batch were trained on another model", group.round)
		}
		if err := seen.Put(modelKey, group.model[:]); err != nil {
			return err
		}
		for _, hash := range group.hashes {
			if seen.Get(hash[:]) != nil {
				return refuse(masking.ReportReused, "a report of round %d was in an earlier batch", group.round)
			}
			if err := seen.Put(hash[:], counted); err != nil {
				return err
			}
		}
	}
	return nil
}

// forget drops the reports that are too stale for any later batch, and the oldest digests.
func (h *history) forget(tx *bbolt.Tx, newest int64) error {
	reports, batches := tx.Bucket(reportsBucket), tx.Bucket(batchesBucket)
	return errors.Join(
		dropThrough(reports, newest-h.task.MaxStaleness, reports.DeleteBucket),
		dropThrough(batches, newest-repeatRounds-1, batches.Delete),
	)
}

func dropThrough(rounds *bbolt.Bucket, last int64, drop func(key []byte) error) error {
	for {
		key, _ := rounds.Cursor().First()
		if key == nil || decodeNumber(key) > last {
			return nil
		}
		if err := drop(key); err != nil {
			return err
		}
	}
}

func (h *history) close() error {
	h.writing.Lock()
	defer h.writing.Unlock()
	h.stopped.Store(refuse(masking.Failed, "it is shutting down"))
	return h.folder.db.Close()
}
