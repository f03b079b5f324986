// Package linefile keeps a ledger and rejections in files of lines, for a
// pipeline that has no broker. A line that a crash tore does not count.
package linefile

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/fedstreamer/streamer/sources"
)

// The files' names within a folder.
const (
	LedgerName  = "ledger"
	RejectsName = "rejects.jsonl"
)

// eachLine visits the whole lines between two offsets, without their line ends.
func eachLine(ctx context.Context, file *os.File, from, end int64, visit func(line []byte, offset int64) error) error {
	reader := bufio.NewReader(io.NewSectionReader(file, from, end-from))
	for offset := from; ctx.Err() == nil; {
		line, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(line[:len(line)-1], offset); err != nil {
			return err
		}
		offset += int64(len(line))
	}
	return ctx.Err()
}

// Log is a plain file of lines that has one writer. A missing file is empty.
type Log struct{ Path string }

// Read visits the whole lines from an offset on.
func (l Log) Read(ctx context.Context, from int64, visit func(line []byte, offset int64) error) error {
	file, err := os.Open(l.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return eachLine(ctx, file, from, max(from, info.Size()), visit)
}

// Tail gives the offsets of the newest whole lines, at most count and none before from.
func (l Log) Tail(_ context.Context, from int64, count int) (sources.Bounds, error) {
	file, err := os.Open(l.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return sources.Bounds{}, nil
	} else if err != nil {
		return sources.Bounds{}, err
	}
	defer file.Close()
	end, err := endOfLastLine(file)
	if err != nil {
		return sources.Bounds{}, err
	}
	start, err := afterLineEnd(file, from, end, count+1)
	return sources.Bounds{Start: start, End: end}, err
}

// Append adds lines in place of any torn one, and syncs them.
func (l Log) Append(lines []byte) error {
	file, err := os.OpenFile(l.Path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	end, err := endOfLastLine(file)
	if err == nil {
		err = replaceTail(file, end, lines)
	}
	return errors.Join(err, file.Close())
}

func endOfLastLine(file *os.File) (int64, error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	return afterLineEnd(file, 0, size, 1)
}

// afterLineEnd searches back from end, and gives the offset after the nth line
// end that it meets, or from if there are fewer.
func afterLineEnd(file *os.File, from, end int64, nth int) (int64, error) {
	buffer := make([]byte, 32<<10)
	for end > from {
		start := max(from, end-int64(len(buffer)))
		// A writer may have cut a torn line off meanwhile.
		size, err := file.ReadAt(buffer[:end-start], start)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		for at := bytes.LastIndexByte(buffer[:size], '\n'); at >= 0; at = bytes.LastIndexByte(buffer[:at], '\n') {
			nth--
			if nth == 0 {
				return start + int64(at) + 1, nil
			}
		}
		end = start
	}
	return from, nil
}

func replaceTail(file *os.File, from int64, data []byte) error {
	if err := file.Truncate(from); err != nil {
		return err
	}
	if _, err := file.WriteAt(data, from); err != nil {
		return err
	}
	return file.Sync()
}
