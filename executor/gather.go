package executor

import "fmt"

const (
	maxGatherBuffer = 64 << 20
	// maxGatherSlice, in bytes of one update, is enough to make a system call worthwhile.
	maxGatherSlice = 128 << 10
)

func (f *fold) gather(l *lane, terms []Term) error {
	l.gathered = append(l.gathered, f.log.length)
	for i, term := range terms {
		if f.layout.vectors[i].Reduction != nil {
			continue
		}
		if err := f.log.append(term.Data); err != nil {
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
				data, err := t.log.read(buffer[len(t.updates)*size:][:size], offset+vector.firstByte+int64(start*vector.size))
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

// maxPage is large enough that few reads cross from one page to the next.
const maxPage = 4 << 20

// gatherLog holds the gathered vectors of every update, in order of arrival. It
// grows in memory while the budget lasts, and from then on in a file.
type gatherLog struct {
	memory *memory
	budget int64
	file   scratchFile
	// pages has nil for a page that is in the file. The last is always in memory.
	pages    []*[]float64
	pageSize int64
	length   int64
}

func newGatherLog(factory *LocalFactory, budget int64) gatherLog {
	return gatherLog{
		memory: &factory.memory, budget: budget, file: scratchFile{dir: factory.options.SpillDir},
		pageSize: max(min(budget/2, maxPage)/wordSize, 1) * wordSize,
	}
}

func (g *gatherLog) append(data []byte) error {
	for len(data) > 0 {
		if g.length == int64(len(g.pages))*g.pageSize {
			if err := g.addPage(); err != nil {
				return err
			}
		}
		copied := copy(bytesOf(*g.pages[len(g.pages)-1])[g.length%g.pageSize:], data)
		data, g.length = data[copied:], g.length+int64(copied)
	}
	return nil
}

func (g *gatherLog) addPage() error {
	words, last := int(g.pageSize/wordSize), len(g.pages)-1
	page := g.memory.take(&g.memory.pages, words, g.budget)
	switch {
	case page != nil:
	case last < 0:
		page = g.memory.take(&g.memory.pages, words, unlimited)
	default:
		if err := g.file.write(bytesOf(*g.pages[last]), int64(last)*g.pageSize); err != nil {
			return err
		}
		page, g.pages[last] = g.pages[last], nil
	}
	g.pages = append(g.pages, page)
	return nil
}

// read gives len(buffer) bytes: in place if they lie in one page in memory, and
// otherwise in buffer.
func (g *gatherLog) read(buffer []byte, offset int64) ([]byte, error) {
	for rest := buffer; len(rest) > 0; {
		page, within := g.pages[offset/g.pageSize], offset%g.pageSize
		size := min(len(rest), int(g.pageSize-within))
		switch {
		case page == nil:
			if err := g.file.read(rest[:size], offset); err != nil {
				return nil, err
			}
		case size == len(buffer):
			return bytesOf(*page)[within:][:size], nil
		default:
			copy(rest, bytesOf(*page)[within:])
		}
		rest, offset = rest[size:], offset+int64(size)
	}
	return buffer, nil
}

func (g *gatherLog) close() {
	for _, page := range g.pages {
		if page != nil {
			g.memory.giveBack(&g.memory.pages, page)
		}
	}
	g.file.close()
}
