package linefile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/sources"
)

const (
	ledgerMagic  = "streamer ledger "
	ledgerHeader = ledgerMagic + "1\n"
	firstEntry   = int64(len(ledgerHeader))
	// sumLength covers a line's checksum in hex, and the space after it.
	sumLength = 9
	lockRetry = 2 * time.Millisecond
)

// Ledger is a header line, then for each entry a line with its CRC-32C, a space
// and its bytes. A position counts bytes from the first entry. Any number of
// processes may read and append, and a missing file reads as empty.
type Ledger struct {
	Path string

	mutex sync.Mutex
	// checked is the position up to which Append knows the lines to be sound.
	checked int64
}

// Create writes the header, unless the file exists.
func (l *Ledger) Create() error {
	if _, err := os.Stat(l.Path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return atomicfile.WriteBytes(l.Path, []byte(ledgerHeader))
}

// Append adds an entry in place of any torn tail, and syncs it.
func (l *Ledger) Append(ctx context.Context, entry []byte) error {
	if bytes.IndexByte(entry, '\n') >= 0 {
		return errors.New("a ledger entry may not hold a line end")
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	lock := flock.New(l.Path, flock.SetFlag(os.O_RDWR))
	defer lock.Close()
	if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
		return err
	}
	file, size, err := l.open(os.O_RDWR)
	if err != nil {
		return err
	}
	defer file.Close()
	end, err := l.scan(ctx, file, l.checked, size, func([]byte, int64) error { return nil })
	if err != nil {
		return err
	}
	line := fmt.Appendf(checksum(entry), "%s\n", entry)
	if err := replaceTail(file, firstEntry+end, line); err != nil {
		return err
	}
	l.checked = end + int64(len(line))
	return nil
}

// Read visits the entries from a position on.
func (l *Ledger) Read(ctx context.Context, from int64, visit func(entry []byte, position int64) error) error {
	file, size, err := l.openSynced(ctx)
	switch {
	case errors.Is(err, fs.ErrNotExist) && from == 0:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return l.outside(from, firstEntry)
	case err != nil:
		return err
	}
	defer file.Close()
	_, err = l.scan(ctx, file, from, size, visit)
	return err
}

// Tail gives the positions of the newest entries, at most count and none before from.
func (l *Ledger) Tail(ctx context.Context, from int64, count int) (sources.Bounds, error) {
	lines, err := Log{l.Path}.Tail(ctx, firstEntry+from, count)
	return sources.Bounds{Start: max(lines.Start-firstEntry, 0), End: max(lines.End-firstEntry, 0)}, err
}

// openSynced takes the size between appends, so that nobody builds on an entry
// that a power cut could still take away.
func (l *Ledger) openSynced(ctx context.Context) (*os.File, int64, error) {
	lock := flock.New(l.Path, flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	if _, err := lock.TryRLockContext(ctx, lockRetry); err != nil {
		return nil, 0, err
	}
	return l.open(os.O_RDONLY)
}

func (l *Ledger) open(flag int) (file *os.File, size int64, err error) {
	if file, err = os.OpenFile(l.Path, flag, 0); err != nil {
		return nil, 0, err
	}
	header := make([]byte, firstEntry)
	switch _, err = file.ReadAt(header, 0); {
	case err != nil && !errors.Is(err, io.EOF):
	case string(header) == ledgerHeader:
		size, err = file.Seek(0, io.SeekEnd)
	case bytes.HasPrefix(header, []byte(ledgerMagic)):
		err = fmt.Errorf("the ledger %s has a newer format than this Streamer reads: upgrade Streamer", l.Path)
	default:
		err = fmt.Errorf("%s is not a ledger: restore it, or choose another state.dir", l.Path)
	}
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, size, nil
}

// scan gives the position after the last sound entry. Only the last line may be unsound.
func (l *Ledger) scan(ctx context.Context, file *os.File, from, size int64, visit func([]byte, int64) error) (end int64, err error) {
	var before [1]byte
	if _, err := file.ReadAt(before[:], firstEntry+from-1); from < 0 || err != nil || before[0] != '\n' {
		return 0, l.outside(from, size)
	}
	end = from
	err = eachLine(ctx, file, firstEntry+from, size, func(line []byte, offset int64) error {
		next := offset + int64(len(line)) + 1
		switch {
		case len(line) >= sumLength && bytes.Equal(line[:sumLength], checksum(line[sumLength:])):
			end = next - firstEntry
			return visit(line[sumLength:], offset-firstEntry)
		case next < size:
			return fmt.Errorf("the ledger %s is damaged at byte %d: restore it from a backup", l.Path, offset)
		default:
			return nil
		}
	})
	return end, err
}

func (l *Ledger) outside(position, size int64) error {
	return &sources.OutOfRangeError{Partition: sources.Partition{Topic: l.Path}, Offset: position, Bounds: sources.Bounds{End: size - firstEntry}}
}

func checksum(entry []byte) []byte {
	return fmt.Appendf(nil, "%08x ", kernels.Checksum(entry, 0))
}
