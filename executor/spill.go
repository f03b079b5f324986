package executor

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

// diskBatch updates wait in a lane's part of the spill file before they are
// folded into its total there. So the file follows the model, not the fleet.
const diskBatch = 8

// diskLane is a lane whose total, followed by its waiting updates, lies in a
// part of a sparse file.
type diskLane struct {
	file                   *scratchFile
	layout                 *layout
	totalStart, batchStart int64
	hasTotal               bool
	// waiting has an entry for every vector of every waiting update.
	waiting []spilledTerm
}

type spilledTerm struct {
	scale   float64
	present bool
}

func newDiskLane(file *scratchFile, l *layout, part int) *diskLane {
	totalBytes := int64(l.words) * wordSize
	start := int64(part) * (totalBytes + diskBatch*l.reducedBytes)
	return &diskLane{file: file, layout: l, totalStart: start, batchStart: start + totalBytes}
}

func (d *diskLane) count() int { return len(d.waiting) / len(d.layout.vectors) }

func (d *diskLane) offset(update int, vector *placedVector) int64 {
	return d.batchStart + int64(update)*d.layout.reducedBytes + vector.firstByte
}

func (f *fold) spillUpdate(d *diskLane, terms []Term) error {
	if d.count() == diskBatch {
		if err := f.compact(d); err != nil {
			return err
		}
	}
	update := d.count()
	for i, term := range terms {
		vector := &f.layout.vectors[i]
		present := vector.Reduction != nil && len(term.Data) > 0
		d.waiting = append(d.waiting, spilledTerm{term.Scale, present})
		if !present {
			continue
		}
		if err := d.file.write(term.Data, d.offset(update, vector)); err != nil {
			return err
		}
	}
	return nil
}

// compact folds a lane's waiting updates into its total on disk.
func (f *fold) compact(d *diskLane) error {
	err := forkJoin(f.plan.threads, len(f.spans), func(thread, task int) error {
		s, w := f.spans[task], &f.workspaces[thread]
		total := resize(&w.total, s.wordCount())
		if err := d.read(s, total, w); err != nil {
			return err
		}
		return d.file.write(bytesOf(total), d.totalStart+int64(s.wordOffset())*wordSize)
	})
	d.hasTotal, d.waiting = true, d.waiting[:0]
	return err
}

// read gives a span of the lane's total, waiting updates included.
func (d *diskLane) read(s span, total []float64, w *workspace) error {
	if !d.hasTotal {
		s.Reduction.Zero(total)
	} else if err := d.file.read(bytesOf(total), d.totalStart+int64(s.wordOffset())*wordSize); err != nil {
		return err
	}
	size := (s.end - s.start) * s.size
	buffer := resize(&w.bytes, d.count()*size)
	w.terms = w.terms[:0]
	for update := range d.count() {
		term := d.waiting[update*len(d.layout.vectors)+s.vector]
		if !term.present {
			continue
		}
		data := buffer[update*size:][:size]
		if err := d.file.read(data, d.offset(update, s.placedVector)+int64(s.start*s.size)); err != nil {
			return err
		}
		w.terms = append(w.terms, Term{Data: data, Scale: term.scale})
	}
	if len(w.terms) > 0 {
		s.Reduction.Accumulate(total, w.terms)
	}
	return nil
}

// bytesOf needs no byte order, since only this process reads the file.
func bytesOf(words []float64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), len(words)*wordSize)
}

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
