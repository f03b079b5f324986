package analytics

import (
	"cmp"
	"math/bits"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/text"
)

// A group's key is its cells, each after two bytes: its length plus 1, or 0 for a null.
const lengthBytes = 2

// keyOf is valid until the next call.
func (b *batch) keyOf(q *query, row int32) []byte {
	b.key = b.key[:0]
	for _, slot := range q.keys {
		text, present := b.texts[slot].At(int(row))
		b.key = appendCell(b.key, text, present)
	}
	return b.key
}

func appendCell(key, text []byte, present bool) []byte {
	length := len(text)
	if present {
		length++
	}
	return append(append(key, byte(length), byte(length>>8)), text...)
}

func cutCell(key string) (cell string, present bool, rest string) {
	length := int(key[0]) | int(key[1])<<8
	end := lengthBytes + max(length-1, 0)
	return key[lengthBytes:end], length > 0, key[end:]
}

func (b *batch) hasKey(q *query, row int32, key string) bool {
	for _, slot := range q.keys {
		text, present := b.texts[slot].At(int(row))
		cell, cellPresent, rest := cutCell(key)
		if present != cellPresent || string(text) != cell {
			return false
		}
		key = rest
	}
	return true
}

func (b *batch) keyHash(q *query, row int32) (hash uint64) {
	for _, slot := range q.keys {
		hash = mix(hash, b.texts[slot].hashes[row])
	}
	return hash
}

// mix hashes an ordered pair of hashes.
func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(bits.RotateLeft64(a, 23)^b^0xa0761d6478bd642f, 0x9e3779b97f4a7c15)
	return high ^ low
}

func appendKeyCells(cells []any, key string) []any {
	for key != "" {
		cell, present, rest := cutCell(key)
		key = rest
		if present {
			cells = append(cells, text.Escape(cell))
		} else {
			cells = append(cells, nil)
		}
	}
	return cells
}

// compareKeys orders by each cell's bytes, with nulls first.
func compareKeys(a, b string) int {
	for a != "" && b != "" {
		cellA, _, restA := cutCell(a)
		cellB, _, restB := cutCell(b)
		if order := cmp.Or(strings.Compare(cellA, cellB), cmp.Compare(a[0], b[0])); order != 0 {
			return order
		}
		a, b = restA, restB
	}
	return 0
}
