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

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/system/spool"
	"github.com/fedstreamer/streamer/schemas"
)

// supersededBudget bounds the older releases that slow downloads keep alive.
// The last of them is kept whatever its size.
const supersededBudget = 128 << 20

// release is the one copy of a release that all downloads read.
type release struct {
	round, size     int64
	etag, mediaType string
	shapes          map[string][]int
	// downloads is guarded by the cache's mutex.
	downloads int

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
	sum := sha256.Sum256(data)
	etag := fmt.Sprintf(`"%d-%x"`, round, sum[:12])
	if s.current().etag == etag {
		return nil
	}
	buffer, err := spool.New(os.TempDir(), int64(len(data)))
	if err != nil {
		return err
	}
	copy(buffer.Bytes(), data)
	next := &release{
		round: round, size: int64(len(data)), buffer: buffer,
		etag: etag, mediaType: gatewayapi.ArrowType, shapes: map[string][]int{},
	}
	if data[0] == '{' {
		next.mediaType = gatewayapi.JSONType
	} else if decoded, err := schemas.ReadRelease(data); err == nil {
		for name, tensor := range decoded.Model {
			next.shapes[name] = slices.Clone(tensor.Shape)
		}
	}
	s.replace(next)
	return nil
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

func (s *releaseCache) dropUnused() {
	var kept []*release
	var size int64
	for _, old := range slices.Backward(s.superseded) {
		if old.downloads == 0 || (len(kept) > 0 && size+old.size > supersededBudget) {
			old.drop()
			continue
		}
		kept, size = append(kept, old), size+old.size
	}
	slices.Reverse(kept)
	s.superseded = kept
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
