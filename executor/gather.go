package executor

import "fmt"

const (
	maxGatherBuffer = 64 << 20
	// maxGatherSlice, in bytes of one update, is enough to make a system call worthwhile.
	maxGatherSlice = 128 << 10
)

func (f *fold) gather(l *lane, terms []Term) error {
	l.gathered = append(l.gathered, f.tape.length)
	for i, term := range terms {
		if f.layout.vectors[i].Reduction != nil {
			continue
		}
		if err := f.tape.append(term.Data); err != nil {
			return err
		}
	}
	return nil
}

func (t *totals) Gathered(index int, visit func(start int, updates [][]byte) error) error {
	if index < 0 || index >= len(t.layout.vectors) || t.layout.vectors[index].Reduction != nil {
		return fmt.Errorf("the form has no gathered vector %d", index)
	}
	vector := &t.layout.vectors[index]
	count := 0
	for _, l := range t.lanes {
		count += len(l.gathered)
	}
	budget := min(t.executor.factory.options.Memory/8, maxGatherBuffer)
	slice := alignSlice(min(budget/int64(max(count, 1)), maxGatherSlice) / int64(vector.size))
	for start := 0; start < vector.Len; start += slice {
		size := min(slice, vector.Len-start) * vector.size
		buffer := resize(&t.buffer, count*size)
		t.updates = t.updates[:0]
		for _, l := range t.lanes {
			for _, offset := range l.gathered {
				data, err := t.tape.read(buffer[len(t.updates)*size:][:size], offset+vector.firstByte+int64(start*vector.size))
				if err != nil {
					return err
				}
				t.updates = append(t.updates, data)
			}
		}
		if err := visit(start, t.updates); err != nil {
			return err
		}
	}
	return nil
}
