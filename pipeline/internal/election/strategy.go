package election

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"log/slog"
	"time"

	"github.com/fedstreamer/streamer/internal/kafka"
)

// ownerMark is the user data of the owner's assignment, which may have no partitions.
var ownerMark = []byte("owner")

// ownerStrategy gives every partition to one member, and keeps it that way for
// as long as that member stays. Each member tells the group the last generation
// in which it was the owner, and the highest claim wins. A claim ends with its
// membership, so an owner that was evicted comes back as a standby.
type ownerStrategy struct {
	lease  *Lease
	logger *slog.Logger
	// claim is 0 for a standby.
	claim     int32
	announced bool
}

// Name carries the version of the claims and the mark.
func (*ownerStrategy) Name() string { return "streamer-owner-v1" }

func (s *ownerStrategy) UserData() []byte { return binary.BigEndian.AppendUint32(nil, uint32(s.claim)) }

func (*ownerStrategy) Assign(claims map[string][]byte, partitions map[string][]int32) map[string]kafka.Assignment {
	var owner string
	for id, claim := range claims {
		if cmp.Or(bytes.Compare(claim, claims[owner]), cmp.Compare(id, owner)) > 0 {
			owner = id
		}
	}
	return map[string]kafka.Assignment{owner: {Partitions: partitions, UserData: ownerMark}}
}

func (s *ownerStrategy) Assigned(generation int32, share kafka.Assignment) {
	switch {
	case bytes.Equal(share.UserData, ownerMark):
		if s.claim == 0 {
			close(s.lease.won)
		}
		s.claim = generation
	case s.claim != 0:
		s.lease.end(lost("the group chose another"))
	case !s.announced:
		s.announced = true
		s.logger.Info("standing by: another process owns this pipeline")
	}
}

func (s *ownerStrategy) Alive(since time.Time) { s.lease.renew(since) }
