package cursor

import (
	"bytes"
	"encoding/binary"
	"math"
	"testing"
)

func TestReadsWhatEncodingBinaryWrote(t *testing.T) {
	for _, n := range []int64{0, 1, -1, 63, -64, 64, -65, 1 << 20, math.MaxInt64, math.MinInt64} {
		data := binary.AppendUvarint(binary.AppendVarint(nil, n), uint64(n))
		data = append(binary.AppendVarint(append(data, 200), 2), "abc"...)
		c := New(data)
		signed, unsigned, single, text := c.Varint(), c.Uvarint(), c.Byte(), c.Bytes()
		if signed != n || unsigned != uint64(n) || single != 200 || string(text) != "ab" || cap(text) != 2 {
			t.Errorf("%d: read %d, %d, %d, %q", n, signed, unsigned, single, text)
		}
		if c.Failed() || string(c.Rest()) != "c" {
			t.Errorf("%d: failed %v with %q left", n, c.Failed(), c.Rest())
		}
	}
}

func TestAFailureLasts(t *testing.T) {
	for name, test := range map[string]struct {
		data []byte
		read func(*Cursor)
	}{
		"no byte":           {nil, func(c *Cursor) { c.Byte() }},
		"a cut varint":      {[]byte{0x80}, func(c *Cursor) { c.Varint() }},
		"an endless varint": {bytes.Repeat([]byte{0xff}, 20), func(c *Cursor) { c.Uvarint() }},
		"too many bytes":    {[]byte{2, 2}, func(c *Cursor) { c.Take(3) }},
		"a negative length": {[]byte{1, 2}, func(c *Cursor) { c.Bytes() }},
		"too high a count":  {[]byte{4, 2}, func(c *Cursor) { c.Count() }},
		"a negative count":  {[]byte{1, 2}, func(c *Cursor) { c.Count() }},
	} {
		c := New(test.data)
		test.read(&c)
		if !c.Failed() || c.Len() != 0 || c.Varint() != 0 || c.Byte() != 0 || len(c.Bytes()) != 0 || !c.Failed() {
			t.Errorf("%s: the cursor reads on", name)
		}
	}
}
