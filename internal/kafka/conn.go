package kafka

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/fedstreamer/streamer/internal/format/cursor"
)

const (
	clientID = "streamer"
	// stallTimeout is how long a broker may stay silent, beyond the time that
	// the request itself asked it to wait.
	stallTimeout = 20 * time.Second
	// maxIdle is below the time after which brokers and NATs drop a connection.
	maxIdle = 3 * time.Minute
	// maxAnswer bounds every answer but a fetch's.
	maxAnswer = 64 << 20
)

// versions bound what is negotiated for each request. The oldest is the first
// with a feature that is needed, such as read-committed isolation.
var versions = map[protocol.ApiKey]struct{ oldest, newest int16 }{
	protocol.SaslHandshake: {1, 1}, protocol.SaslAuthenticate: {0, 1},
	protocol.Produce: {3, 8}, protocol.Fetch: {4, 11}, protocol.ListOffsets: {2, 5}, protocol.DeleteRecords: {0, 1},
	protocol.Metadata: {4, 8}, protocol.CreateTopics: {0, 4}, protocol.DescribeConfigs: {0, 2},
	protocol.FindCoordinator: {0, 2}, protocol.JoinGroup: {1, 5}, protocol.SyncGroup: {0, 3}, protocol.Heartbeat: {0, 3},
	protocol.LeaveGroup: {0, 3}, protocol.OffsetCommit: {2, 7}, protocol.DescribeGroups: {0, 4},
}

var errNotKafka = errors.New("its answer is not in Kafka's protocol")

// conn is one connection, which carries one request at a time.
type conn struct {
	address string
	socket  *net.TCPConn
	// stream is the socket, or TLS on top of it.
	stream      net.Conn
	reader      *bufio.Reader
	correlation int32
	lastUsed    time.Time
	// expires is when the login ends, or zero.
	expires time.Time
	// versions are those negotiated. The broker takes no other requests.
	versions map[protocol.ApiKey]int16
}

func (c *conn) close() { _ = c.socket.Close() }

// exchange is the answer to a request, with its size and correlation id, in a pooled buffer.
type exchange struct {
	key     protocol.ApiKey
	version int16
	frame   []byte
}

// body gives the answer after its size and correlation id.
func (e *exchange) body() cursor.Cursor { return cursor.New(e.frame[8:]) }

// exchange sends a request and gives the answer's body in a pooled buffer,
// which is taken only once the answer's size is known.
func (c *conn) exchange(ctx context.Context, request protocol.Message, timeout time.Duration) (*exchange, error) {
	stop := context.AfterFunc(ctx, c.close)
	defer stop()
	key := request.ApiKey()
	c.correlation++
	if err := c.stream.SetDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	if err := c.send(request); err != nil {
		return nil, err
	}
	header, err := c.reader.Peek(8)
	if err != nil {
		return nil, err
	}
	size := int(int32(binary.BigEndian.Uint32(header)))
	if int32(binary.BigEndian.Uint32(header[4:])) != c.correlation || size < 4 || size > maxAnswer && key != protocol.Fetch {
		return nil, errNotKafka
	}
	frame := bytePool.get(4 + size)
	// The deadline follows progress, so a slow link is not taken for a dead one.
	const stride = 1 << 20
	for done := 0; done < len(frame); done += stride {
		_ = c.stream.SetDeadline(time.Now().Add(stallTimeout)) // The read reports a closed socket.
		if _, err := io.ReadFull(c.reader, frame[done:min(done+stride, len(frame))]); err != nil {
			bytePool.put(frame)
			return nil, err
		}
	}
	c.lastUsed = time.Now()
	return &exchange{key, c.versions[key], frame}, nil
}

func (c *conn) send(request protocol.Message) error {
	version := c.versions[request.ApiKey()]
	switch request := request.(type) {
	case produceRequest:
		return request.write(c.stream, version, c.correlation)
	case protocol.PreparedMessage:
		request.Prepare(version)
	}
	return protocol.WriteRequest(c.stream, version, c.correlation, clientID, request)
}

// decode parses the answer and gives its buffer back.
func decode[Response protocol.Message](e *exchange) (response Response, err error) {
	defer bytePool.put(e.frame)
	_, message, err := protocol.ReadResponse(bytes.NewReader(e.frame), e.key, e.version)
	if err != nil {
		return response, fmt.Errorf("reading the broker's %s answer: %w", e.key, err)
	}
	return message.(Response), nil
}

// usable tells, without waiting, whether an idle connection is still good.
// Finding out by writing would leave a produce request's outcome unknown.
func (c *conn) usable() bool {
	if time.Since(c.lastUsed) > maxIdle || !c.expires.IsZero() && time.Now().After(c.expires) {
		return false
	}
	raw, err := c.socket.SyscallConn()
	if err != nil {
		return false
	}
	quiet := false
	err = raw.Control(func(fd uintptr) {
		var probe [1]byte
		_, _, err := syscall.Recvfrom(int(fd), probe[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
		quiet = errors.Is(err, syscall.EAGAIN)
	})
	return err == nil && quiet
}
