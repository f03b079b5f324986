package executor

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

const (
	// The bytes of diskBatch whole updates wait in a lane's part of the spill file before they
	// are folded into its total there. So the file follows the model, not the fleet.
	diskBatch = 8
	// A lane lists one waiting piece for so many words of its total, beside those of whole updates.
	// That bounds both the list's memory and each piece's share of a pass over the total.
	wordsPerPiece = 512
)

// diskLane is a lane whose total, followed by its waiting terms, lies in a
// part of a sparse file.
type diskLane struct {
	file *scratchFile
	// The waiting terms lie from batchStart to next, and may go on to end.
	totalStart, batchStart, next, end int64
	hasTotal                          bool
	// waiting has each span's pieces in order, and pieces counts them all.
	waiting [][]piece
	pieces  int
}

// piece is what a waiting term has in one span.
type piece struct {
	offset int64
	scale  float64
	// sparse counts its elements, which their places follow in the file. It is 0 if it has them all.
	sparse int
}

func newDiskLane(file *scratchFile, l *layout, spans, part int) *diskLane {
	totalBytes := int64(l.words) * wordSize
	size := totalBytes + diskBatch*l.reducedBytes
	start := int64(part) * size
	return &diskLane{
		file: file, totalStart: start, batchStart: start + totalBytes, next: start + totalBytes, end: start + size,
		waiting: make([][]piece, spans),
	}
}

func (d *diskLane) note(s *span, p piece) {
	d.waiting[s.number] = append(d.waiting[s.number], p)
	d.pieces++
}

func (d *diskLane) append(data []byte) error {
	d.next += int64(len(data))
	return d.file.write(data, d.next-int64(len(data)))
}

func (f *fold) makeRoom(d *diskLane, size int) error {
	if d.next+int64(size) <= d.end && d.pieces <= diskBatch*len(f.spans)+f.layout.words/wordsPerPiece {
		return nil
	}
	return f.compact(d)
}

func (f *fold) spillUpdate(d *diskLane, terms []Term) error {
	for i, term := range terms {
		if f.layout.vectors[i].Reduction == nil || !hasData(term) {
			continue
		}
		if err := f.makeRoom(d, len(term.Data)); err != nil {
			return err
		}
		for _, s := range f.spansOf(i) {
			d.note(&s, piece{offset: d.next + int64(s.start*s.size), scale: term.Scale})
		}
		if err := d.append(term.Data); err != nil {
			return err
		}
	}
	return nil
}

func (f *fold) spillSparse(d *diskLane, sparse SparseTerm, term Term) error {
	const placeSize = 4
	if err := f.makeRoom(d, len(term.Data)+placeSize*len(sparse.Indices)); err != nil {
		return err
	}
	stored := f.workspaces[0].bytes[:0]
	for s, part := range f.bySpan(sparse, term) {
		d.note(s, piece{offset: d.next + int64(len(stored)), scale: term.Scale, sparse: len(part.places)})
		stored = append(append(stored, part.Data...), bytesOf(part.places)...)
	}
	f.workspaces[0].bytes = stored
	return d.append(stored)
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
	d.hasTotal, d.next, d.pieces = true, d.batchStart, 0
	clear(d.waiting)
	return err
}

// read gives a span of the lane's total, waiting updates included.
func (d *diskLane) read(s span, total []float64, w *workspace) error {
	if !d.hasTotal {
		s.Reduction.Zero(total)
	} else if err := d.file.read(bytesOf(total), d.totalStart+int64(s.wordOffset())*wordSize); err != nil {
		return err
	}
	for pieces := d.waiting[s.number]; len(pieces) > 0; {
		taken, err := d.addFirst(pieces, &s, total, w)
		if err != nil {
			return err
		}
		pieces = pieces[taken:]
	}
	return nil
}

// addFirst folds one sparse piece, or several whole ones in one pass.
func (d *diskLane) addFirst(pieces []piece, s *span, total []float64, w *workspace) (taken int, err error) {
	if first := pieces[0]; first.sparse > 0 {
		part := sparsePart{Term{Data: resize(&w.bytes, first.sparse*s.size), Scale: first.scale}, resize(&w.places, first.sparse)}
		if err := cmp.Or(d.file.read(part.Data, first.offset), d.file.read(bytesOf(part.places), first.offset+int64(len(part.Data)))); err != nil {
			return 0, err
		}
		part.addTo(s, total, w)
		return 1, nil
	}
	size := (s.end - s.start) * s.size
	pieces = pieces[:min(len(pieces), diskBatch)]
	buffer := resize(&w.bytes, len(pieces)*size)
	w.terms = w.terms[:0]
	for ; taken < len(pieces) && pieces[taken].sparse == 0; taken++ {
		data := buffer[taken*size:][:size]
		if err := d.file.read(data, pieces[taken].offset); err != nil {
			return 0, err
		}
		w.terms = append(w.terms, Term{Data: data, Scale: pieces[taken].scale})
	}
	s.Reduction.Accumulate(total, w.terms)
	return taken, nil
}

// bytesOf needs no byte order, since only this process reads the file.
func bytesOf[T float64 | uint32](words []T) []byte {
	var word T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), len(words)*int(unsafe.Sizeof(word)))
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
