package userfiles

import (
	"bufio"
	"io"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/system/spool"
)

// readArrow gives the parts of an Arrow stream or file, as arrowipc.EachPart does.
// Content is the buffered original.
func readArrow(original io.Reader, content *bufio.Reader, visit func(part []byte) error) error {
	inSlices := func(part []byte) error { return eachSlice(part, visit) }
	if head, _ := content.Peek(8); !arrowipc.IsFile(head) {
		return arrowipc.EachPart(content, recordSize, inSlices)
	}
	return withFile(original, content, func(file *io.SectionReader) error { return arrowipc.EachFilePart(file, recordSize, inSlices) })
}

// withFile serves the formats that are read from their end. If the original
// cannot seek, its content goes through a temporary file.
func withFile(original, content io.Reader, read func(*io.SectionReader) error) error {
	if file, ok := original.(interface {
		io.ReaderAt
		io.Seeker
	}); ok {
		if size, err := file.Seek(0, io.SeekEnd); err == nil {
			return read(io.NewSectionReader(file, 0, size))
		}
	}
	copied, err := spool.CreateUnlinked("", "streamer-")
	if err != nil {
		return err
	}
	defer func() { _ = copied.Close() }()
	size, err := io.Copy(copied, content)
	if err != nil {
		return err
	}
	return read(io.NewSectionReader(copied, 0, size))
}
