package kafka

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/fedstreamer/streamer/internal/format/cursor"
	"github.com/fedstreamer/streamer/internal/system/retry"
)

const (
	// stallTimeout is how long a broker may stay silent, beyond the time that
	// the request itself asked it to wait.
	stallTimeout = 20 * time.Second
	// maxAnswer bounds every answer but a fetch's.
	maxAnswer = 64 << 20
	// maxThrottle bounds the pause that one answer can ask for.
	maxThrottle = 5 * time.Minute
)

// versions bound what is negotiated for each request. The oldest is the first
// with a feature that is needed, such as read-committed isolation.
var versions = map[protocol.ApiKey]struct{ oldest, newest int16 }{
	protocol.Produce: {3, 8}, protocol.Fetch: {4, 11}, protocol.ListOffsets: {2, 5}, protocol.DeleteRecords: {0, 1},
	protocol.Metadata: {4, 8}, protocol.CreateTopics: {0, 4}, protocol.DescribeConfigs: {0, 2},
	protocol.FindCoordinator: {0, 2}, protocol.JoinGroup: {1, 5}, protocol.SyncGroup: {0, 3}, protocol.Heartbeat: {0, 3},
	protocol.LeaveGroup: {0, 3}, protocol.OffsetCommit: {2, 7}, protocol.DescribeGroups: {0, 4}, protocol.OffsetFetch: {2, 5},
	protocol.InitProducerId: {0, 1}, protocol.AddPartitionsToTxn: {0, 2}, protocol.EndTxn: {0, 2},
	protocol.IncrementalAlterConfigs: {0, 0},
}

// purposes say what is lost on a service that leaves a request out.
var purposes = map[protocol.ApiKey]string{
	protocol.CreateTopics: "create topics", protocol.DeleteRecords: "delete records",
	protocol.DescribeConfigs: "tell a topic's settings", protocol.IncrementalAlterConfigs: "change a topic's settings",
	protocol.InitProducerId: transactionsPurpose, protocol.AddPartitionsToTxn: transactionsPurpose, protocol.EndTxn: transactionsPurpose,
}

const transactionsPurpose = "run transactions, which a topic of rows needs"

// lackingError is a request that a broker takes in no version that would do.
type lackingError struct {
	request protocol.ApiKey
	// offered is the broker's newest version, or -1 if it has none.
	offered int16
}

func (e *lackingError) Error() string {
	if e.offered >= 0 {
		return fmt.Sprintf("%v: it must take %s requests of version %d or later", errTooOld, e.request, versions[e.request].oldest)
	}
	return fmt.Sprintf("the broker takes no %s requests, so it cannot %s", e.request, cmp.Or(purposes[e.request], "serve Streamer"))
}

func (*lackingError) Is(target error) bool { return target == errors.ErrUnsupported }

var (
	errNotKafka = errors.New("its answer is not in Kafka's protocol")
	errTooOld   = errors.New("the broker is too old")
)

// exchange is one request and its answer. Transport lends it a connection to the
// address given, and does not see the request's type. So it neither answers from
// its metadata cache nor routes by it, and it copies no records.
type exchange struct {
	ctx          context.Context
	clientClosed <-chan struct{}
	address      string
	request      protocol.Message
	timeout      time.Duration
	correlation  int32
	// version is the negotiated one, or -1 if the broker lacks the request.
	version int16
	// frame is the answer, with its size and correlation id, in a pooled buffer.
	frame []byte
}

var _ protocol.RawExchanger = (*exchange)(nil)

func (e *exchange) ApiKey() protocol.ApiKey { return e.request.ApiKey() } //nolint:revive // kafka-go names it.

// Required is given the newest versions that both kafka-go and the broker know.
func (e *exchange) Required(common map[protocol.ApiKey]int16) bool {
	e.version = -1
	if version, offered := common[e.ApiKey()]; offered {
		e.version = min(version, versions[e.ApiKey()].newest)
	}
	return true
}

// RawExchange sends the request and reads the answer. After an error, Transport
// closes the connection.
func (e *exchange) RawExchange(stream io.ReadWriter) (protocol.Message, error) {
	if e.version < versions[e.ApiKey()].oldest {
		return nil, &lackingError{request: e.ApiKey(), offered: e.version}
	}
	if err := e.ctx.Err(); err != nil {
		return nil, err
	}
	conn := stream.(*protocol.Conn)
	stop := context.AfterFunc(e.ctx, func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(e.timeout)) // The write reports a closed socket.
	err := e.send(conn)
	if err == nil {
		err = e.receive(conn)
	}
	if pause := e.throttle(); err == nil && pause > 0 {
		e.waitOut(pause)
	}
	if !stop() {
		return nil, e.ctx.Err()
	}
	return e, err
}

func (e *exchange) send(conn *protocol.Conn) error {
	switch request := e.request.(type) {
	case produceRequest:
		binary.BigEndian.PutUint16(request[6:], uint16(e.version))
		binary.BigEndian.PutUint32(request[8:], uint32(e.correlation))
		_, err := conn.Write(request)
		return err
	case protocol.PreparedMessage:
		request.Prepare(e.version)
	}
	return protocol.WriteRequest(conn, e.version, e.correlation, clientID, e.request)
}

// receive takes a buffer only once the answer's size is known.
func (e *exchange) receive(conn *protocol.Conn) error {
	header, err := conn.Peek(8)
	if err != nil {
		return err
	}
	size := int(int32(binary.BigEndian.Uint32(header)))
	if int32(binary.BigEndian.Uint32(header[4:])) != e.correlation || size < 4 || size > maxAnswer && e.ApiKey() != protocol.Fetch {
		return &lostError{address: e.address, request: e.ApiKey(), cause: errNotKafka}
	}
	e.frame = bytePool.get(4 + size)
	// The deadline follows progress, so a slow link is not taken for a dead one.
	const stride = 1 << 20
	for done := 0; done < len(e.frame); done += stride {
		_ = conn.SetDeadline(time.Now().Add(stallTimeout)) // The read reports a closed socket.
		if _, err := io.ReadFull(conn, e.frame[done:min(done+stride, len(e.frame))]); err != nil {
			return err
		}
	}
	return nil
}

// waitOut keeps the connection through a quota's pause. The broker reads nothing from it
// meanwhile, and the next request on it would take that for an outage.
func (e *exchange) waitOut(pause time.Duration) {
	if pause > quotaPatience {
		const what = "use the broker"
		cause := fmt.Errorf("a quota pauses this client for %v; raise its consumer_byte_rate or producer_byte_rate", pause.Round(time.Second))
		retry.Report(e.ctx, what, cause)
		defer retry.Trouble(e.ctx, what, nil)
	}
	select {
	case <-time.After(pause):
	case <-e.ctx.Done():
	case <-e.clientClosed:
	}
}

// throttle is the pause that a quota on bytes asks for. With older versions the
// broker has made the pause itself, before it answered.
func (e *exchange) throttle() time.Duration {
	var field []byte
	switch {
	case len(e.frame) < 12:
		return 0
	case e.ApiKey() == protocol.Fetch && e.version >= 8:
		field = e.frame[8:]
	case e.ApiKey() == protocol.Produce && e.version >= 6:
		field = e.frame[len(e.frame)-4:]
	default:
		return 0
	}
	return min(time.Duration(int32(binary.BigEndian.Uint32(field)))*time.Millisecond, maxThrottle)
}

// body gives the answer after its size and correlation id.
func (e *exchange) body() cursor.Cursor { return cursor.New(e.frame[8:]) }

// decode parses the answer and gives its buffer back.
func decode[Response any](e *exchange) (response Response, err error) {
	defer bytePool.put(e.frame)
	var message any
	if e.ApiKey() == protocol.Heartbeat || e.ApiKey() == protocol.LeaveGroup {
		message = new(codeAnswer)
		err = protocol.Unmarshal(e.frame[8:], e.version, message)
	} else {
		_, message, err = protocol.ReadResponse(bytes.NewReader(e.frame), e.ApiKey(), e.version)
	}
	if err != nil {
		return response, fmt.Errorf("reading the broker's %s answer: %w", e.ApiKey(), err)
	}
	return message.(Response), nil
}

// call makes one request, without retries.
func call[Response any](ctx context.Context, c *Client, address string, request protocol.Message, timeout time.Duration) (response Response, err error) {
	answer, err := c.exchange(ctx, address, request, timeout)
	if err != nil {
		return response, err
	}
	return decode[Response](answer)
}

// exchange is call, but leaves the answer unparsed.
func (c *Client) exchange(ctx context.Context, address string, request protocol.Message, timeout time.Duration) (*exchange, error) {
	if address == anyBroker {
		return c.exchangeWithAny(ctx, request, timeout)
	}
	peer := c.peer(address)
	for began := time.Now(); c.open.Err() == nil; {
		e := &exchange{ctx: ctx, clientClosed: c.open.Done(), address: address, request: request, timeout: timeout, correlation: c.correlation.Add(1)}
		_, err := c.transport.RoundTrip(ctx, peer.addr, e)
		if stale, is := errors.AsType[*staleError](err); is && stale.opened.Before(began) {
			continue
		}
		if err == nil {
			peer.answering.Store(true)
			return e, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if c.open.Err() == nil {
			peer.answering.Store(false)
			return nil, c.explain(ctx, address, request.ApiKey(), err)
		}
	}
	// A call that raced with Close may have started Transport again.
	c.transport.CloseIdleConnections()
	return nil, errClosed
}

// exchangeWithAny asks a broker that answered its last request. If there is none,
// it asks all at once, so that dead ones cost no time.
func (c *Client) exchangeWithAny(ctx context.Context, request protocol.Message, timeout time.Duration) (*exchange, error) {
	type outcome struct {
		answer *exchange
		err    error
	}
	addresses := c.brokersToAsk()
	outcomes := make(chan outcome, len(addresses))
	for _, address := range addresses {
		go func() {
			answer, err := c.exchange(ctx, address, request, timeout)
			outcomes <- outcome{answer, err}
		}()
	}
	var failure error
	for range addresses {
		result := <-outcomes
		if result.err == nil {
			return result.answer, nil
		}
		if failure == nil || !isPassing(result.err) {
			failure = result.err
		}
	}
	return nil, failure
}
