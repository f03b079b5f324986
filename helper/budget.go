package helper

import (
	"bytes"
	"errors"
	"math"

	"go.etcd.io/bbolt"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/masking"
)

// chargesBucket maps a round to the devices that it charged, for the rounds since the whole
// account was saved. Saving that at every round would write the whole fleet.
var chargesBucket = []byte("charges")

const chargesPerSave = 64

// budget is the privacy that a task has spent. It never changes, and is nil without privacy.
type budget struct {
	settings privacy.Settings
	account  privacy.Account
	// unsaved counts the entries of chargesBucket.
	unsaved int
}

func loadBudget(tx *bbolt.Tx, task *masking.Task) (b *budget, err error) {
	if task.Privacy == nil {
		return nil, nil
	}
	b = &budget{settings: privacyOf(task)}
	if saved := tx.Bucket(metaBucket).Get(accountKey); saved != nil {
		if b.account, err = privacy.LoadAccount(saved); err != nil {
			return nil, err
		}
	}
	err = tx.Bucket(chargesBucket).ForEach(func(_, devices []byte) error {
		charge := b.account.Open(b.settings)
		if err := charge.AddDevices(devices); err != nil {
			return err
		}
		b.account = charge.Settle()
		b.unsaved++
		return nil
	})
	b.account = b.account.WithBuffers(bytes.Clone(tx.Bucket(metaBucket).Get(buffersKey)))
	return b, err
}

// problemOf is empty if a client may count in the next batch.
func (b *budget) problemOf(client []byte) string {
	if b == nil {
		return ""
	}
	switch charge := b.account.Open(b.settings); {
	case !charge.Admits(client):
		return masking.ProblemCapped
	case charge.Rest(client) > 0:
		return masking.ProblemResting
	default:
		return ""
	}
}

// charge gives the budget that holds once the transaction is committed.
func (b *budget) charge(tx *bbolt.Tx, batch *batch, drawNoise func(*bbolt.Tx, *batch, *privacy.Charge) error) (*budget, error) {
	if b == nil {
		return nil, nil
	}
	charge := b.account.Open(b.settings)
	for i, report := range batch.reports {
		if !charge.Admits(report.Client) {
			return nil, refuse(masking.Capped, "the client of report %d has reached max_participations, which is %d", i, b.settings.MaxParticipations)
		}
		if rest := charge.Rest(report.Client); rest > 0 {
			return nil, refuse(masking.Resting, "the client of report %d must sit out %d more batches, by min_separation", i, rest)
		}
		charge.Add(report.Client)
	}
	if err := drawNoise(tx, batch, charge); err != nil {
		return nil, err
	}
	next := &budget{settings: b.settings, account: charge.Settle(), unsaved: (b.unsaved + 1) % chargesPerSave}
	if !b.settings.Allows(next.account.Spent()) {
		return nil, refuse(masking.BudgetSpent, "the batch would take epsilon to %.4g, and the budget is %g", next.epsilon(), b.settings.Epsilon)
	}
	charges := tx.Bucket(chargesBucket)
	if next.unsaved > 0 {
		return next, charges.Put(encodeNumber(batch.round), charge.Devices())
	}
	return next, errors.Join(
		tx.Bucket(metaBucket).Put(accountKey, next.account.Save()),
		dropThrough(charges, math.MaxInt64, charges.Delete),
	)
}

func (b *budget) epsilon() float64 { return b.account.Spent().Epsilon(b.settings.Delta) }
