package gateway

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
)

// connections keeps the open connections within a limit. Those that serve a known
// client count against its share. The others are spare: a new connection takes the
// place of the oldest, so holding them open shuts nobody out.
type connections struct {
	limit int

	mu sync.Mutex
	// open gives each connection's place in spare, or nil.
	open  map[net.Conn]*list.Element
	spare list.List
}

// add reports whether it had to close a connection, which may be the new one.
func (c *connections) add(conn net.Conn) (full bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open[conn] = c.spare.PushBack(conn)
	if len(c.open) <= c.limit {
		return false
	}
	oldest := c.spare.Remove(c.spare.Front()).(net.Conn)
	delete(c.open, oldest)
	if secure, is := oldest.(*tls.Conn); is {
		// Closing TLS in good order would wait for the peer.
		oldest = secure.NetConn()
	}
	_ = oldest.Close()
	return true
}

func (c *connections) setSpare(conn net.Conn, spare bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	place, open := c.open[conn]
	if place != nil {
		c.spare.Remove(place)
		c.open[conn] = nil
	}
	if open && spare {
		c.open[conn] = c.spare.PushBack(conn)
	}
}

func (c *connections) remove(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if place := c.open[conn]; place != nil {
		c.spare.Remove(place)
	}
	delete(c.open, conn)
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

func connOf(request *http.Request) net.Conn {
	conn, _ := request.Context().Value(connKey{}).(net.Conn)
	return conn
}
