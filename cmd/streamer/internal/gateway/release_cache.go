package gateway

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/system/spool"
	"github.com/fedstreamer/streamer/schemas"
)

// supersededBudget bounds the older releases that slow downloads keep alive.
// The last of them is kept whatever its size.
const supersededBudget = 128 << 20

// A release that was asked for by its round is kept for askedFor, since other devices have
// the same task. Of those, fewAsked are kept whatever their size, and manyAsked at most.
const (
	askedFor            = time.Minute
	fewAsked, manyAsked = 4, 64
)

// release is the one copy of a release that all downloads read.
type release struct {
	round, size     int64
	etag, mediaType string
	shapes          map[string][]int
	// The cache's mutex guards these. asked is when a device last named its round.
	downloads int
	asked     time.Time

	mu     sync.RWMutex
	buffer *spool.Buffer
}

var errSuperseded = errors.New("the release was dropped during its download")

func (r *release) ReadAt(into []byte, offset int64) (int, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	data := r.buffer.Bytes()
	if data == nil {
		return 0, errSuperseded
	}
	return bytes.NewReader(data).ReadAt(into, offset)
}

func (r *release) drop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.buffer.Close()
}

// releaseCache holds the newest release, and older ones that are being downloaded.
type releaseCache struct {
	mu         sync.Mutex
	newest     *release
	superseded []*release
	// changed is closed when newest is replaced.
	changed chan struct{}
}

func (s *releaseCache) put(round int64, data []byte) error {
	etag := etagOf(round, data)
	if s.current().etag == etag {
		return nil
	}
	next, err := newRelease(round, etag, data)
	if err != nil {
		return err
	}
	if decoded, err := schemas.ReadRelease(data); err == nil {
		for name, tensor := range decoded.Model {
			next.shapes[name] = slices.Clone(tensor.Shape)
		}
	}
	s.replace(next)
	return nil
}

func etagOf(round int64, data []byte) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf(`"%d-%x"`, round, sum[:12])
}

func newRelease(round int64, etag string, data []byte) (*release, error) {
	buffer, err := spool.New(os.TempDir(), int64(len(data)))
	if err != nil {
		return nil, err
	}
	copy(buffer.Bytes(), data)
	next := &release{
		round: round, size: int64(len(data)), buffer: buffer,
		etag: etag, mediaType: gatewayapi.ArrowType, shapes: map[string][]int{},
	}
	if data[0] == '{' {
		next.mediaType = gatewayapi.JSONType
	}
	return next, nil
}

// pinRound gives the release of a round, which must be unpinned, or nil.
func (s *releaseCache) pinRound(round int64) *release {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range append([]*release{s.newest}, s.superseded...) {
		if r != nil && r.round == round && (r == s.newest || !r.asked.IsZero()) {
			r.downloads, r.asked = r.downloads+1, time.Now()
			return r
		}
	}
	return nil
}

// pinOlder adds a release from before the newest, which must be unpinned.
func (s *releaseCache) pinOlder(round int64, data []byte) (*release, error) {
	older, err := newRelease(round, etagOf(round, data), data)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	older.downloads, older.asked = 1, time.Now()
	s.superseded = append(s.superseded, older)
	s.dropUnused()
	return older, nil
}

// forgetOlder keeps releases from being found by their rounds, which another pipeline may now have.
func (s *releaseCache) forgetOlder() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range append([]*release{s.newest}, s.superseded...) {
		if r != nil {
			r.asked = time.Time{}
		}
	}
}

func (s *releaseCache) clear() {
	s.forgetOlder()
	s.replace(nil)
}

func (s *releaseCache) replace(next *release) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newest != nil {
		s.superseded = append(s.superseded, s.newest)
	}
	s.newest = next
	close(s.changed)
	s.changed = make(chan struct{})
	s.dropUnused()
}

// dropUnused gives what room there is to releases that are being downloaded first.
func (s *releaseCache) dropUnused() {
	kept, size := map[*release]bool{}, int64(0)
	for _, downloading := range []bool{true, false} {
		for _, old := range slices.Backward(s.superseded) {
			asked := time.Since(old.asked) < askedFor
			fits := len(kept) == 0 || size+old.size <= supersededBudget || (asked && len(kept) < fewAsked)
			if (old.downloads > 0) == downloading && fits && (downloading || (asked && len(kept) < manyAsked)) {
				kept[old], size = true, size+old.size
			}
		}
	}
	s.superseded = slices.DeleteFunc(s.superseded, func(old *release) bool {
		if !kept[old] {
			old.drop()
		}
		return !kept[old]
	})
}

// pin gives the newest release, if there is one, which must be unpinned.
func (s *releaseCache) pin() (_ *release, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newest != nil {
		s.newest.downloads++
	}
	return s.newest, s.changed
}

func (s *releaseCache) unpin(pinned *release) {
	if pinned == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	pinned.downloads--
	if pinned.downloads == 0 && pinned != s.newest {
		s.dropUnused()
	}
}

// current gives the newest release, or an empty one. Only a pinned release can be read.
func (s *releaseCache) current() *release {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.newest, new(release))
}
