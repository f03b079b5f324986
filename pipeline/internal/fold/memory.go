package fold

// flushBytes bounds the memory that a sum's queued updates keep alive.
const flushBytes = 8 << 20

// retiredMemory is what has been read, but may not be freed yet. Updates are views
// and not copies, so their bytes must last until the sum has been flushed.
type retiredMemory struct {
	bytes    int
	releases []func()
}

// Retire is the feed.Retire of everything that the folder reads.
func (f *Folder) Retire(size int, release func()) {
	f.retired.bytes += size
	if release != nil {
		f.retired.releases = append(f.retired.releases, release)
	}
}

// FlushIfLarge flushes if much memory is waiting for that.
func (f *Folder) FlushIfLarge() error {
	if f.retired.bytes+f.value.decoder.Held() < flushBytes {
		return nil
	}
	return f.Flush()
}

// Flush finishes the work on the updates so far, and frees their memory.
func (f *Folder) Flush() error {
	if f.sum != nil {
		if err := f.sum.Flush(); err != nil {
			return err
		}
	}
	f.freeRetired()
	return nil
}

func (f *Folder) freeRetired() {
	f.value.decoder.Recycle()
	for _, release := range f.retired.releases {
		// The address may be used again, for another value.
		f.value.id = valueID{}
		release()
	}
	clear(f.retired.releases)
	f.retired = retiredMemory{releases: f.retired.releases[:0]}
}
