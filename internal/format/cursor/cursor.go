// Package cursor reads numbers and runs of bytes in place, from bytes that may
// be damaged.
package cursor

import "encoding/binary"

// Cursor reads its bytes from front to back. After a read that fails, it is at
// the end and every read gives zero, so a caller checks Failed once, last.
type Cursor struct {
	data   []byte
	at     int
	failed bool
}

// New gives a cursor at the start of data.
func New(data []byte) Cursor { return Cursor{data: data} }

// Len counts the bytes that are left.
func (c *Cursor) Len() int { return len(c.data) - c.at }

// Rest gives the bytes that are left, and does not move past them.
func (c *Cursor) Rest() []byte { return c.data[c.at:] }

// Fail marks the bytes as damaged.
func (c *Cursor) Fail() { c.at, c.failed = len(c.data), true }

// Failed reports whether any read has failed, or Fail was called.
func (c *Cursor) Failed() bool { return c.failed }

// Take gives the next n bytes without copying them, or nil if there are fewer.
func (c *Cursor) Take(n int64) []byte {
	if uint64(n) > uint64(c.Len()) {
		c.Fail()
		return nil
	}
	start := c.at
	c.at += int(n)
	return c.data[start:c.at:c.at]
}

// Byte reads one byte.
func (c *Cursor) Byte() byte {
	if c.at >= len(c.data) {
		c.failed = true
		return 0
	}
	c.at++
	return c.data[c.at-1]
}

// Uvarint reads what binary.AppendUvarint wrote.
func (c *Cursor) Uvarint() uint64 {
	if c.at < len(c.data) && c.data[c.at] < 0x80 {
		// Nearly every number is this short.
		c.at++
		return uint64(c.data[c.at-1])
	}
	n, size := binary.Uvarint(c.Rest())
	if size <= 0 {
		c.Fail()
		return 0
	}
	c.at += size
	return n
}

// Varint reads what binary.AppendVarint wrote.
func (c *Cursor) Varint() int64 {
	zigzag := c.Uvarint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// Count reads a Varint that counts things of at least one byte each. It fails
// if they cannot all be there, so the count is safe to allocate for.
func (c *Cursor) Count() int {
	n := c.Varint()
	if uint64(n) > uint64(c.Len()) {
		c.Fail()
		return 0
	}
	return int(n)
}

// Bytes reads a length as a Varint, and then that many bytes.
func (c *Cursor) Bytes() []byte { return c.Take(c.Varint()) }

// Int16 reads a big-endian number, as Int32 and Int64 do.
func (c *Cursor) Int16() int16 { return int16(c.bigEndian(2)) }

// Int32 reads four bytes.
func (c *Cursor) Int32() int32 { return int32(c.bigEndian(4)) }

// Int64 reads eight bytes.
func (c *Cursor) Int64() int64 { return int64(c.bigEndian(8)) }

func (c *Cursor) bigEndian(size int64) (n uint64) {
	for _, b := range c.Take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}
