package helper

import (
	"bytes"
	"errors"

	"go.etcd.io/bbolt"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/masking"
)

// With BLT a batch's noise depends on the batches before it. So the store has the buffers
// that the newest batch left, and that batch's noise, for a repeat.
var (
	buffersKey = []byte("buffers")
	noiseKey   = []byte("noise")
)

func (h *history) isCorrelated() bool { return h.task.Privacy != nil && h.task.Privacy.BLT != nil }

// drawNoise gives a new batch its noise, in the transaction that records the batch.
func (h *history) drawNoise(tx *bbolt.Tx, b *batch, charge *privacy.Charge) error {
	if !h.isCorrelated() {
		return nil
	}
	noise, err := h.secret.CorrelatedWholeNoise(charge, b.digest[:], h.task.Bound(), h.task.Elements())
	if err != nil {
		return err
	}
	negated := h.task.NewVector()
	for i, steps := range noise {
		negated.Set(i, -steps)
	}
	b.start = bytes.Clone(negated.Data)
	meta := tx.Bucket(metaBucket)
	return errors.Join(meta.Put(noiseKey, negated.Data), meta.Put(buffersKey, charge.Settle().Buffers()))
}

// recallNoise gives a repeated batch the noise that it had.
func (h *history) recallNoise(tx *bbolt.Tx, b *batch) error {
	if !h.isCorrelated() {
		return nil
	}
	if newest := newestIn(tx); b.round != newest {
		return refuse(masking.RoundClosed, "with blt only the newest batch can be repeated, which is that of round %d", newest)
	}
	b.start = bytes.Clone(tx.Bucket(metaBucket).Get(noiseKey))
	return nil
}
