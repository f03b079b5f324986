package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// paceBytes must move within each gateway.timeout.
	paceBytes = 32 << 10
	// maxDrainBytes of a refused body are still read, because many clients look
	// for the answer only after sending everything.
	maxDrainBytes = 64 << 20
)

// refusal is an answer other than success.
type refusal struct {
	status         int
	reason, detail string
	retryAfter     time.Duration
}

func (r *refusal) Error() string { return r.reason + ": " + r.detail }

func refuser(status int, reason string) func(format string, args ...any) *refusal {
	return func(format string, args ...any) *refusal {
		return &refusal{status: status, reason: reason, detail: fmt.Sprintf(format, args...)}
	}
}

var (
	badRequest   = refuser(http.StatusBadRequest, "bad_request")
	unauthorized = refuser(http.StatusUnauthorized, "unauthorized")
	forbidden    = refuser(http.StatusForbidden, "forbidden")
	notFound     = refuser(http.StatusNotFound, "not_found")
	partGone     = refuser(http.StatusGone, "part_gone")
	tooLarge     = refuser(http.StatusRequestEntityTooLarge, string(schemas.ReasonTooLarge))
	rateLimited  = refuser(http.StatusTooManyRequests, "rate_limited")
	unavailable  = refuser(http.StatusServiceUnavailable, "unavailable")
)

// errHangUp ends a call with a closed connection and no answer.
var errHangUp = errors.New("the connection is slow or broken")

// call is a request and its answer. It gives up on a peer that is too slow.
type call struct {
	http.ResponseWriter
	request *http.Request
	// client is empty only on a trusting gateway.
	client string
	share  *share
	*fitted

	control *http.ResponseController
	timeout time.Duration
	// These count the bytes that must still move before the deadline is extended.
	readDue, writeDue int
	bodyEnded         bool
}

func (c *call) ctx() context.Context { return c.request.Context() }

func (c *call) Read(into []byte) (int, error) {
	if c.bodyEnded {
		// A deadline set now would cancel the request's context.
		return 0, io.EOF
	}
	if c.readDue <= 0 {
		c.readDue = paceBytes
		_ = c.control.SetReadDeadline(time.Now().Add(c.timeout))
	}
	n, err := c.request.Body.Read(into)
	c.readDue -= n
	c.bodyEnded = errors.Is(err, io.EOF)
	switch {
	case err == nil, c.bodyEnded:
		return n, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return n, errHangUp
	default:
		return n, badRequest("the body is cut short or wrongly framed")
	}
}

func (c *call) WriteHeader(status int) {
	c.paceWrite(0)
	c.ResponseWriter.WriteHeader(status)
}

func (c *call) Write(data []byte) (int, error) {
	c.paceWrite(len(data))
	return c.ResponseWriter.Write(data)
}

func (c *call) paceWrite(size int) {
	if c.writeDue <= 0 {
		c.writeDue = paceBytes
		_ = c.control.SetWriteDeadline(time.Now().Add(c.timeout))
	}
	c.writeDue -= size
}

// copyBuffers are small, since thousands of downloads start at once.
var copyBuffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

func copyStream(to io.Writer, from io.Reader) (int64, error) {
	buffer := copyBuffers.Get().(*[16 << 10]byte)
	defer copyBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{to}, from, buffer[:])
}

// ReadFrom is what http.ServeContent sends through.
func (c *call) ReadFrom(from io.Reader) (int64, error) { return copyStream(c, from) }

func (c *call) answer(status int, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	c.Header().Set("Content-Type", gatewayapi.JSONType)
	c.Header().Set("Content-Length", strconv.Itoa(len(data)+1))
	c.Header().Set("Cache-Control", "no-store")
	c.WriteHeader(status)
	if _, err := c.Write(append(data, '\n')); err != nil {
		return errHangUp
	}
	return nil
}

func (c *call) refuse(r *refusal, connections *connections) {
	switch r.status {
	case http.StatusUnauthorized:
		c.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		c.Header().Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(r.retryAfter.Seconds())))))
	}
	if !c.bodyEnded {
		c.Header().Set("Connection", "close")
		_ = c.control.EnableFullDuplex()
	}
	if c.answer(r.status, gatewayapi.Error{Reason: r.reason, Detail: r.detail}) == nil && !c.bodyEnded && c.control.Flush() == nil {
		connections.setSpare(connOf(c.request), true)
		// One deadline covers it all, so that a refused peer cannot stay.
		_ = c.control.SetReadDeadline(time.Now().Add(c.timeout))
		_, _ = io.CopyN(io.Discard, c.request.Body, maxDrainBytes)
	}
}

// handle turns an endpoint's error into its answer.
func (s *Server) handle(endpoint func(*call) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		c := &call{
			ResponseWriter: w, request: request, control: http.NewResponseController(w),
			timeout: s.timeout, bodyEnded: request.ContentLength == 0, fitted: s.fitted.Load(),
		}
		w.Header().Set("X-Content-Type-Options", "nosniff")
		err := endpoint(c)
		if errors.Is(err, errHangUp) {
			panic(http.ErrAbortHandler)
		}
		if err != nil {
			refused := s.refusalFor(c, err)
			s.logger.Debug("refused a request", "route", request.Pattern, "client", c.client, "reason", refused.reason, "detail", refused.detail)
			c.refuse(refused, s.connections)
		}
	})
}

// refusalFor keeps brokers' addresses and this machine's paths from clients.
func (s *Server) refusalFor(c *call, err error) *refusal {
	if refused, is := errors.AsType[*refusal](err); is {
		return refused
	}
	if rejection, is := errors.AsType[*schemas.Rejection](err); is {
		if rejection.Reason == schemas.ReasonTooLarge {
			return tooLarge("%s", rejection.Detail)
		}
		return &refusal{status: http.StatusBadRequest, reason: string(rejection.Reason), detail: rejection.Detail}
	}
	if c.ctx().Err() == nil {
		s.warn("cannot serve "+c.request.Pattern, err)
	}
	return unavailable("the gateway cannot use Kafka or its own disk; its log says why")
}

// guard admits only known clients, within their rate and share.
func (s *Server) guard(cost int, endpoint func(*call) error) http.Handler {
	return s.handle(func(c *call) (err error) {
		if c.client, err = s.identify(c.request); err != nil {
			return err
		}
		if c.client == "" {
			// Nothing tells such requests apart, so each has a share of its own.
			c.share = c.clients.newShare()
		} else {
			upload := c.request.Method == http.MethodPost && c.request.URL.Path != gatewayapi.CheckInPath
			if c.share, err = c.clients.admit(c.client, cost, upload, time.Now()); err != nil {
				return err
			}
			defer c.clients.finish(c.share, upload)
		}
		s.connections.setSpare(connOf(c.request), false)
		return endpoint(c)
	})
}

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
