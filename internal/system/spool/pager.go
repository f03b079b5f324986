package spool

import (
	"bytes"
	"io"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// maxResident is how much of all Pagers' files Trim leaves in the process.
	maxResident = 48 << 20
	// TrimStep is how many bytes of a Pager may be touched in order between calls of Trim.
	TrimStep = 1 << 20
	// TrimTouches is how many scattered places may be. The kernel maps 64 KiB around each.
	TrimTouches = 256
)

// Pager hands out memory of any size for the parts of an input. The first HeapLimit
// bytes are on the heap. The rest map temporary files, and stay resident once they
// are touched, so whoever goes through them calls Trim. The zero Pager is ready for use.
type Pager struct {
	taken int
	files []*Buffer
	// free is the rest of the last file.
	free []byte
}

// Take gives zeroed bytes that last until Reset.
func (p *Pager) Take(size int) ([]byte, error) {
	p.taken += size
	if p.taken <= HeapLimit {
		return make([]byte, size), nil
	}
	if size > len(p.free) {
		file, err := inFile("", int64(max(size, HeapLimit)))
		if err != nil {
			return nil, err
		}
		// Reading ahead would make pages of up to 2 MiB, and one touch maps a whole page.
		_ = unix.Madvise(file.data, unix.MADV_RANDOM) // it is only advice
		paged.add(file)
		p.files, p.free = append(p.files, file), file.data
	}
	data := p.free[:size:size]
	p.free = p.free[size:]
	return data, nil
}

// Taken counts the bytes since the last Reset.
func (p *Pager) Taken() int { return p.taken }

// Reset frees all that was taken.
func (p *Pager) Reset() {
	for _, file := range p.files {
		paged.remove(file)
		_ = file.Close() // unmapping what was mapped does not fail
	}
	*p = Pager{}
}

// Fill is io.ReadFull for the bytes of a Pager.
func Fill(data []byte, input io.Reader) error {
	for len(data) > TrimStep {
		if _, err := io.ReadFull(input, data[:TrimStep]); err != nil {
			return err
		}
		data = data[TrimStep:]
		Trim()
	}
	defer Trim()
	_, err := io.ReadFull(input, data)
	return err
}

// Trim gives the pages of all Pagers' files back to the kernel, if many are resident.
// Their content stays. It costs nothing while there is no such file, and needs Linux.
func Trim() { paged.trim() }

// Touches counts scattered reads of Pagers' bytes.
type Touches int

// Add counts one, and trims when that is due.
func (t *Touches) Add() {
	*t++
	if *t%TrimTouches == 0 {
		Trim()
	}
}

// paged has the files of all Pagers, since what is resident is known only for the process.
var paged = pagedFiles{files: map[*Buffer]bool{}}

type pagedFiles struct {
	sync.Mutex
	files map[*Buffer]bool
	// others is what was resident of the program and of other files at the last trim.
	others int
}

func (p *pagedFiles) add(file *Buffer) {
	p.Lock()
	defer p.Unlock()
	p.files[file] = true
}

func (p *pagedFiles) remove(file *Buffer) {
	p.Lock()
	defer p.Unlock()
	delete(p.files, file)
}

func (p *pagedFiles) trim() {
	p.Lock()
	defer p.Unlock()
	if len(p.files) == 0 {
		return
	}
	resident := residentFiles()
	p.others = min(p.others, resident)
	if resident-p.others <= maxResident {
		return
	}
	for file := range p.files {
		_ = unix.Madvise(file.data, unix.MADV_DONTNEED) // it is only advice
	}
	p.others = residentFiles()
}

var statm = sync.OnceValues(func() (*os.File, error) { return os.Open("/proc/self/statm") })

// residentFiles gives the bytes of mapped files that are resident in the process, or 0 if that is unknown.
func residentFiles() int {
	file, err := statm()
	if err != nil {
		return 0
	}
	var line [128]byte
	n, _ := file.ReadAt(line[:], 0) // the line is shorter, so this gives io.EOF
	fields := bytes.Fields(line[:n])
	if len(fields) < 3 {
		return 0
	}
	pages, _ := strconv.Atoi(string(fields[2]))
	return pages * os.Getpagesize()
}
