package main

import (
	"net"
	"sync"
)

// link is a TCP proxy that can be cut. Like a broken network, it then says
// nothing, and what was sent meanwhile arrives once it is mended.
type link struct {
	listener net.Listener
	target   string
	// outage is locked for as long as the link is cut.
	outage sync.RWMutex
}

func openLink(address, target string) (*link, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	l := &link{listener: listener, target: target}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go l.serve(near)
		}
	}()
	return l, nil
}

func (l *link) cut() (mend func()) {
	l.outage.Lock()
	return l.outage.Unlock
}

func (l *link) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", l.target)
	if err != nil {
		return
	}
	defer server.Close()
	go l.forward(client, server)
	l.forward(server, client)
}

func (l *link) forward(to, from net.Conn) {
	buffer := make([]byte, 32<<10)
	for err := error(nil); err == nil; {
		var n int
		n, err = from.Read(buffer)
		l.awaitMended()
		if n > 0 {
			_, err = to.Write(buffer[:n])
		}
	}
	// The other direction then ends with its next read.
	_ = to.(*net.TCPConn).CloseWrite()
}

func (l *link) awaitMended() {
	l.outage.RLock()
	defer l.outage.RUnlock()
}
