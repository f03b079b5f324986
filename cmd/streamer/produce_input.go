package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
)

// input is a file or a pipe that can be read once more, until commit.
type input struct {
	reader io.Reader
	whole  func() ([]byte, error)
	commit func()
	close  func()
}

func openInput(ctx context.Context, path string, stdin io.Reader, meter *meter) (*input, error) {
	if path == "-" {
		return openPipe(ctx, stdin, func() {}), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	closeFile := func() { _ = file.Close() }
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return openPipe(ctx, file, closeFile), nil
	}
	return &input{meteredFile{file, meter}, func() ([]byte, error) { return os.ReadFile(path) }, func() {}, closeFile}, nil
}

// openPipe gives up on a signal, although a pipe may never end.
func openPipe(ctx context.Context, source io.Reader, closeSource func()) *input {
	reader, writer := io.Pipe()
	go func() {
		_, err := io.Copy(writer, source)
		writer.CloseWithError(err)
	}()
	stop := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	start := &pipeStart{seen: new(bytes.Buffer)}
	tee := io.TeeReader(reader, start)
	return &input{
		reader: tee,
		whole: func() ([]byte, error) {
			_, err := io.Copy(io.Discard, tee)
			return start.seen.Bytes(), err
		},
		commit: func() { start.seen = nil },
		close: func() {
			stop()
			_ = reader.Close()
			closeSource()
		},
	}
}

// pipeStart keeps what a pipe gives, for as long as seen is set.
type pipeStart struct{ seen *bytes.Buffer }

func (p *pipeStart) Write(data []byte) (int, error) {
	if p.seen != nil {
		p.seen.Write(data)
	}
	return len(data), nil
}

type meteredFile struct {
	*os.File
	meter *meter
}

func (f meteredFile) Read(data []byte) (int, error) {
	n, err := f.File.Read(data)
	f.meter.read += int64(n)
	return n, err
}

func (f meteredFile) ReadAt(data []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(data, offset)
	f.meter.read += int64(n)
	return n, err
}

// meter shows how far a long job has got through its files.
type meter struct {
	display *progress.Display
	started time.Time
	// total is -1 if there is a pipe among the files.
	read, total, rows int64
}

func newMeter(to io.Writer, paths []string) *meter {
	m := &meter{started: time.Now()}
	for _, path := range paths {
		info, err := os.Stat(path)
		if path == "-" || err != nil || !info.Mode().IsRegular() {
			m.display, m.total = progress.New(to, "rows"), -1
			return m
		}
		m.total += info.Size()
	}
	m.display = progress.New(to, "bytes")
	return m
}

func (m *meter) show(moreRows int) {
	m.rows += int64(moreRows)
	line := fmt.Sprintf("Done %d rows", m.rows)
	switch {
	case time.Since(m.started) < quietFor:
	case m.total <= 0:
		m.display.Show(m.rows, -1, line)
	default:
		// Reading runs ahead of the work, so the end is never shown.
		done := min(m.read, m.total-1)
		m.display.Show(done, m.total, fmt.Sprintf("%s, %d%%", line, 100*done/m.total))
	}
}
