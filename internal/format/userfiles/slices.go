package userfiles

import (
	"errors"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/system/spool"
)

// sliceSize is about the bytes of a slice.
const sliceSize = 4 << 20

// eachSlice visits a part of Arrow, in slices of its rows if it is too large for the heap.
// Such a part lies in temporary files. Going through those row by row would need
// some pages of every column at once, so a slice is copied one column at a time.
func eachSlice(part []byte, visit func(part []byte) error) error {
	expansion, declaredRows := arrowipc.Declared(part)
	if expansion <= int64(spool.HeapLimit-len(part)) || declaredRows <= 1 {
		return visit(part)
	}
	reader := arrowipc.Reader{FromFile: true}
	defer reader.Close()
	if err := reader.Open(part); err != nil {
		return err
	}
	sources, err := reader.Schema().Columns()
	if err != nil {
		return err
	}
	rows, size := reader.Rows(), len(part)+reader.Decompressed()
	for first, count := 0, rows*sliceSize/size; first < rows; {
		count = min(max(count, 1), rows-first)
		slice := copier{limit: 2 * sliceSize}
		if count == 1 {
			slice.limit = arrowipc.Budget(size)
		}
		err := slice.addColumns(&reader, sources, first, count)
		if errors.Is(err, errExpands) && count > 1 {
			count /= 4
			continue
		} else if err != nil {
			return err
		}
		first, count = first+count, count*sliceSize/max(slice.size, 1)
		record, err := slice.take()
		if err != nil {
			return err
		}
		if err := visit(record); err != nil {
			return err
		}
	}
	return nil
}
