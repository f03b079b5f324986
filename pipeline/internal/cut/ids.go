package cut

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"

	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// ID is a 128-bit hash that stands for a client or an update, so that memory
// does not follow the length of their names.
type ID = xxh3.Uint128

// shortID is how the ledger names a client. It is never 0.
func shortID(client ID) uint32 { return max(uint32(client.Lo), 1) }

// IDs is a list of big-endian IDs, as a checkpoint holds it.
type IDs []byte

const idSize = 16

// With appends an ID.
func (l IDs) With(id ID) IDs {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(l, id.Hi), id.Lo)
}

func (l IDs) len() int { return len(l) / idSize }

func (l IDs) at(i int) ID {
	id := l[i*idSize:][:idSize]
	return ID{Hi: binary.BigEndian.Uint64(id), Lo: binary.BigEndian.Uint64(id[8:])}
}

// withRoom copies the list to one that has room for count IDs in all.
func (l IDs) withRoom(count int) IDs { return append(make(IDs, 0, count*idSize), l...) }

// hasher makes IDs. It is seeded by the pipeline's id, which devices never see.
type hasher struct {
	seed    uint64
	scratch []byte
}

func newHasher(pipeline string) *hasher { return &hasher{seed: xxh3.HashString(pipeline)} }

func (h *hasher) device(client []byte) ID { return xxh3.Hash128Seed(client, h.seed) }

// resend gives the ID that a resend of the update would share, if there is one
// to remember. In sync mode a stated round needs none: its resend is late. So is
// one for a window that has closed.
func (h *hasher) resend(u *schemas.Update, mode string) (id ID, ok bool) {
	named := len(u.UpdateID) > 0
	if mode == rounds.Window || (!named && (mode != rounds.Async || u.Round == 0)) {
		return ID{}, false
	}
	text := append(binary.AppendUvarint(h.scratch[:0], uint64(len(u.ClientID))), u.ClientID...)
	if named {
		text = append(append(text, 'u'), u.UpdateID...)
	} else {
		text = binary.AppendVarint(append(text, 'r'), u.Round)
	}
	h.scratch = text
	return xxh3.Hash128Seed(text, h.seed), true
}
