package gateway

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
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

func (r *release) content() io.ReadSeeker { return io.NewSectionReader(r, 0, r.size) }

func (r *release) drop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.buffer.Close()
}

// releaseCache holds the newest release, and older ones that are being downloaded.
type releaseCache struct {
	dir string

	mu         sync.Mutex
	newest     *release
	superseded []*release
	// changed is closed when newest is replaced.
	changed chan struct{}
}

func newReleaseCache(dir string) *releaseCache {
	return &releaseCache{dir: dir, changed: make(chan struct{})}
}

func (s *releaseCache) put(round int64, data []byte) error {
	sum := sha256.Sum256(data)
	etag := fmt.Sprintf(`"%d-%x"`, round, sum[:12])
	if s.holds(etag) {
		return nil
	}
	buffer, err := spool.New(s.dir, int64(len(data)))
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

func (s *releaseCache) holds(etag string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newest != nil && s.newest.etag == etag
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

// shapes describes the newest release's variables.
func (s *releaseCache) shapes() map[string][]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newest == nil {
		return nil
	}
	return s.newest.shapes
}

func (s *releaseCache) close() { s.replace(nil) }
