package executor

import (
	"cmp"
	"fmt"
	"os"
	"sync"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

// scratchFile is made by its first write. Writes may be concurrent, and so may reads.
type scratchFile struct {
	dir     string
	file    *os.File
	once    sync.Once
	openErr error
}

func (s *scratchFile) write(data []byte, offset int64) error {
	s.once.Do(func() { s.file, s.openErr = spool.CreateUnlinked(s.dir, "streamer-spill-") })
	err := s.openErr
	if err == nil {
		_, err = s.file.WriteAt(data, offset)
	}
	if err != nil {
		return fmt.Errorf("spilling updates to %s: %w", cmp.Or(s.dir, os.TempDir()), err)
	}
	return nil
}

func (s *scratchFile) read(data []byte, offset int64) error {
	if _, err := s.file.ReadAt(data, offset); err != nil {
		return fmt.Errorf("reading spilled updates in %s: %w", cmp.Or(s.dir, os.TempDir()), err)
	}
	return nil
}

func (s *scratchFile) close() {
	if s.file != nil {
		s.file.Close()
	}
}
