package gateway

import (
	"net"

	"golang.org/x/sys/unix"
)

// maxUnsentBytes may wait in the kernel for each connection, beside those in flight.
const maxUnsentBytes = 2 * paceBytes

// boundedQueueListener keeps connections from queueing megabytes in the kernel. A
// write would then block until much of that had gone, and a peer that keeps the
// pace would look stalled.
type boundedQueueListener struct{ net.Listener }

func (l boundedQueueListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			// Without the option, the connection still works.
			_ = raw.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsentBytes)
			})
		}
	}
	return conn, err
}
