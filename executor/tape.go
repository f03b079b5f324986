package executor

// maxPage is large enough that few reads cross from one page to the next.
const maxPage = 4 << 20

// tape holds the gathered vectors of every update, in order of arrival. It
// grows in memory while the budget lasts, and from then on in a file.
type tape struct {
	memory *memory
	budget int64
	file   scratchFile
	// pages has nil for a page that is in the file. The last is always in memory.
	pages    []*[]float64
	pageSize int64
	length   int64
}

func newTape(factory *LocalFactory, budget int64) tape {
	return tape{
		memory: &factory.memory, budget: budget, file: scratchFile{dir: factory.options.SpillDir},
		pageSize: max(min(budget/2, maxPage)/wordSize, 1) * wordSize,
	}
}

func (t *tape) append(data []byte) error {
	for len(data) > 0 {
		if t.length == int64(len(t.pages))*t.pageSize {
			if err := t.turnPage(); err != nil {
				return err
			}
		}
		copied := copy(bytesOf(*t.pages[len(t.pages)-1])[t.length%t.pageSize:], data)
		data, t.length = data[copied:], t.length+int64(copied)
	}
	return nil
}

func (t *tape) turnPage() error {
	words, last := int(t.pageSize/wordSize), len(t.pages)-1
	page := t.memory.take(&t.memory.pages, words, t.budget)
	switch {
	case page != nil:
	case last < 0:
		page = t.memory.take(&t.memory.pages, words, unlimited)
	default:
		if err := t.file.write(bytesOf(*t.pages[last]), int64(last)*t.pageSize); err != nil {
			return err
		}
		page, t.pages[last] = t.pages[last], nil
	}
	t.pages = append(t.pages, page)
	return nil
}

// read gives len(buffer) bytes: in place if they lie in one page in memory, and
// otherwise in buffer.
func (t *tape) read(buffer []byte, offset int64) ([]byte, error) {
	for rest := buffer; len(rest) > 0; {
		page, within := t.pages[offset/t.pageSize], offset%t.pageSize
		size := min(len(rest), int(t.pageSize-within))
		switch {
		case page == nil:
			if err := t.file.read(rest[:size], offset); err != nil {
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

func (t *tape) close() {
	for _, page := range t.pages {
		if page != nil {
			t.memory.giveBack(&t.memory.pages, page)
		}
	}
	t.file.close()
}
