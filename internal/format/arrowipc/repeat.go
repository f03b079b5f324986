package arrowipc

import "bytes"

// repeat is the fast path for an input that differs from the last one only in
// its body, as one fleet's updates mostly do. Every check that Open makes is
// on the bytes around the body, so the arrays need only point at the new one.
type repeat struct {
	// armed is set while the open input is one uncompressed batch.
	armed      bool
	head, tail []byte
	bodySize   int
	buffers    []bufferPlace
}

// bufferPlace says which part of the body one of an Array's buffers is.
type bufferPlace struct {
	buffer     *[]byte
	start, end int
}

// maxEnvelope bounds the bytes around the body that are worth remembering.
const maxEnvelope = 1 << 20

// remember arms the fast path, given the one batch's body within data.
func (p *repeat) remember(data, body []byte) {
	start := cap(data) - cap(body)
	p.armed = len(body) > 0 && len(data)-len(body) <= maxEnvelope
	if p.armed {
		p.head = append(p.head[:0], data[:start]...)
		p.tail = append(p.tail[:0], data[start+len(body):]...)
		p.bodySize = len(body)
	}
}

func (p *repeat) forget() {
	clear(p.buffers)
	p.armed, p.buffers = false, p.buffers[:0]
}

// reopen reports whether data repeats the last input, and if so opens it.
func (p *repeat) reopen(data []byte) bool {
	if !p.armed || len(data) != len(p.head)+p.bodySize+len(p.tail) ||
		!bytes.HasPrefix(data, p.head) || !bytes.HasSuffix(data, p.tail) {
		return false
	}
	body := data[len(p.head):]
	for _, place := range p.buffers {
		*place.buffer = body[place.start:place.end:place.end]
	}
	return true
}
