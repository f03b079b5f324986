package broker

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxRequestBytes is Apache Kafka's default socket.request.max.bytes.
	maxRequestBytes = 100 << 20
	// A header holds the key, version, correlation id and client id's length.
	minRequestBytes = 10
	// trustedBytes covers a produce request with one batch of the default limit.
	trustedBytes = 1<<20 + 4<<10
)

// listener gives kfake the broker's own connections and, once recovery is
// over, the clients'.
type listener struct {
	net.Listener
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return l.Listener.Close()
}

func (b *Broker) admitClients() {
	for {
		conn, err := b.listener.Listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Running out of file descriptors passes, but kfake would stop accepting for good.
			time.Sleep(50 * time.Millisecond)
		default:
			b.listener.enqueue(&guardedConn{Conn: conn, in: bufio.NewReader(conn), broker: b})
		}
	}
}

// enqueue waits until kfake accepts the connection.
func (l *listener) enqueue(conn net.Conn) {
	select {
	case l.conns <- conn:
	case <-l.closed:
		_ = conn.Close()
	}
}

// guardedConn checks each request's header before kfake sees it. kfake panics
// on an unknown API key, and allocates whatever size a request declares, which
// for "GET " is 1.2 GB. It also gives batches the broker's time.
type guardedConn struct {
	net.Conn
	in     *bufio.Reader
	broker *Broker
	// request is the unread rest of the request that was checked last.
	request bytes.Buffer
	// fetches has the version of each unanswered fetch, by its correlation id.
	fetches sync.Map
}

// Write is given one whole response at a time.
func (c *guardedConn) Write(frame []byte) (int, error) {
	if version, isFetch := c.fetches.LoadAndDelete([4]byte(frame[4:])); isFetch {
		if err := flagFetched(frame, version.(int16)); err != nil {
			return 0, err
		}
	}
	return c.Conn.Write(frame)
}

func (c *guardedConn) Read(p []byte) (int, error) {
	if c.request.Len() == 0 {
		if err := c.nextRequest(); err != nil {
			c.request.Reset()
			return 0, err
		}
	}
	return c.request.Read(p)
}

func (c *guardedConn) nextRequest() error {
	if c.request.Cap() > 4*trustedBytes {
		c.request = bytes.Buffer{}
	}
	header, err := c.in.Peek(8)
	if err != nil {
		return err
	}
	size := int64(binary.BigEndian.Uint32(header))
	key, version := int16(binary.BigEndian.Uint16(header[4:])), int16(binary.BigEndian.Uint16(header[6:]))
	if err := checkHeader(size, key, version); err != nil {
		c.broker.logger.Debug("embedded broker dropped a connection", "from", c.RemoteAddr(), "cause", err)
		return err
	}
	// A larger size is believed only once that many bytes have come.
	c.request.Grow(int(min(size, trustedBytes)) + 2*bytes.MinRead)
	if _, err := io.CopyN(&c.request, c.in, 4+size); err != nil {
		return err
	}
	switch frame := c.request.Bytes(); kmsg.Key(key) {
	case kmsg.Produce:
		return c.broker.stampProduced(frame, version)
	case kmsg.Fetch:
		c.fetches.Store([4]byte(frame[8:]), version)
	}
	return nil
}

func checkHeader(size int64, key, version int16) error {
	if size < minRequestBytes || size > maxRequestBytes {
		return fmt.Errorf("a request of %d bytes", size)
	}
	request := kmsg.RequestForKey(key)
	if request == nil {
		return fmt.Errorf("unknown API key %d", key)
	}
	// Clients open with an ApiVersions newer than the broker's, and expect an answer.
	if version < 0 || (version > request.MaxVersion() && kmsg.Key(key) != kmsg.ApiVersions) {
		return fmt.Errorf("unknown version %d of %s", version, kmsg.NameForKey(key))
	}
	return nil
}
