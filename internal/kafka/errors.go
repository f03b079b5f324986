package kafka

import (
	"errors"
	"fmt"
	"strings"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/system/retry"
)

var (
	// ErrUnavailable marks an error that may pass, such as a broker that is down.
	ErrUnavailable = retry.ErrUnavailable
	// ErrNoTopic marks a topic or partition that does not exist.
	ErrNoTopic = errors.New("does not exist")
	// ErrDenied marks a request that the cluster's access rules forbid.
	ErrDenied = errors.New("access denied")
	// ErrCorrupt marks a batch that was damaged after the broker accepted it.
	ErrCorrupt = errors.New("corrupt batch")
	// ErrTimestamp marks a record whose time is further from the broker's than its topic allows.
	ErrTimestamp = errors.New("timestamp out of range")

	errMalformedAnswer = errors.New("the broker's answer is malformed")
	errClosed          = errors.New("the Kafka client is closed")
	// errUnknownOutcome marks a write that the broker may have carried out.
	errUnknownOutcome = errors.New("the write may or may not be stored")
)

// OutOfRangeError reports an offset that was deleted or never existed.
type OutOfRangeError = cluster.OutOfRangeError

// IsOutOfRange tells whether an error is an *OutOfRangeError.
func IsOutOfRange(err error) bool {
	_, is := errors.AsType[*OutOfRangeError](err)
	return is
}

func unavailable(format string, args ...any) error {
	return fmt.Errorf("Kafka is %w: %w", ErrUnavailable, fmt.Errorf(format, args...)) //nolint:staticcheck // Kafka is a name.
}

// refusal is an error code in a broker's answer.
type refusal struct {
	code   kafkago.Error
	detail string
}

// refused gives nil for code 0. The detail is the broker's own text, if any.
func refused(code int16, detail string) error {
	if code == 0 {
		return nil
	}
	return &refusal{code: kafkago.Error(code), detail: detail}
}

// asRefusal converts an error code that kafka-go's Client reports.
func asRefusal(err error) error {
	code, is := errors.AsType[kafkago.Error](err)
	if !is {
		return err
	}
	_, detail, _ := strings.Cut(err.Error(), code.Error()+": ")
	return refused(int16(code), detail)
}

func (r *refusal) Error() string {
	text := fmt.Sprintf("the broker answered %q (error %d)", r.code.Title(), int(r.code))
	if r.detail != "" {
		text += ": " + r.detail
	}
	if r.Is(ErrDenied) {
		return "access denied; check this user's ACLs: " + text
	}
	return text
}

func (r *refusal) Unwrap() error { return r.code }

func (r *refusal) Is(target error) bool {
	switch r.code {
	case kafkago.TopicAuthorizationFailed, kafkago.GroupAuthorizationFailed, kafkago.ClusterAuthorizationFailed,
		kafkago.TransactionalIDAuthorizationFailed:
		return target == ErrDenied
	case kafkago.InvalidTimestamp:
		return target == ErrTimestamp
	case kafkago.InvalidMessage:
		return target == ErrCorrupt
	case kafkago.Unknown, kafkago.BrokerNotAvailable, kafkago.ReplicaNotAvailable, kafkago.ConcurrentTransactions:
		return target == ErrUnavailable
	default:
		return target == ErrUnavailable && r.code.Temporary()
	}
}
