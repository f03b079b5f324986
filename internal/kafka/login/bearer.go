package login

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/fedstreamer/streamer/cluster"
)

// askPause spares the source of tokens while logins fail.
const askPause = time.Second

var (
	tokenForm = regexp.MustCompile(`^[!-~]+$`)
	// errorCode is all that is repeated of another party's answer, which may quote a secret.
	errorCode = regexp.MustCompile(`^(invalid|insufficient|unauthorized|unsupported)_[a-z_]{1,20}$`)
)

// RefusedTokenError is a broker's reason for refusing a token.
type RefusedTokenError struct{ status string }

func (e *RefusedTokenError) Error() string {
	if errorCode.MatchString(e.status) {
		return "it answered " + e.status
	}
	return "it gave no known reason"
}

func (*RefusedTokenError) Unwrap() error { return kafkago.SASLAuthenticationFailed }

// bearer is OAUTHBEARER, of RFC 7628. Its connections share a token.
type bearer struct {
	settings cluster.OAuth

	mu sync.Mutex
	// token and err are the source's last answer, which is used until renew.
	token string
	err   error
	renew time.Time
	// unconfirmed is when the first login since the last success began, or zero.
	unconfirmed time.Time
}

func (*bearer) Name() string { return "OAUTHBEARER" }

func (b *bearer) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	token, err := b.current(ctx)
	if err != nil {
		return nil, nil, err
	}
	fields := append([]string{"n,,", "auth=Bearer " + token}, b.settings.Extensions...)
	return b, []byte(strings.Join(fields, "\x01") + "\x01\x01"), nil
}

// Next reads the broker's answer, which is empty if it takes the token.
func (b *bearer) Next(_ context.Context, challenge []byte) (done bool, _ []byte, _ error) {
	if len(challenge) > 0 {
		var answer struct{ Status string }
		_ = json.Unmarshal(challenge, &answer) // It is a refusal even with no reason.
		return false, nil, &RefusedTokenError{answer.Status}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unconfirmed = time.Time{}
	return true, nil, nil
}

// current drops a token with which no login succeeds, since brokers
// refuse in several ways, and Next hears of only one.
func (b *bearer) current(ctx context.Context) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.unconfirmed.IsZero() {
		b.unconfirmed = time.Now()
	}
	if time.Since(b.unconfirmed) < askPause && time.Now().Before(b.renew) {
		return b.token, b.err
	}
	token, usableFor, err := getToken(ctx, b.settings)
	if ctx.Err() != nil {
		// One caller's end says nothing of the source.
		return "", &CredentialError{MayPass: true, cause: ctx.Err()}
	}
	if err == nil && !tokenForm.MatchString(token) {
		err = errors.New("a token must be one word of ASCII, and " + b.settings.String() + " is not")
	}
	b.token, b.err, b.unconfirmed = token, nil, time.Now()
	if err != nil {
		b.err, usableFor = &CredentialError{MayPass: errors.Is(err, errOutOfReach), cause: err}, askPause
	}
	b.renew = time.Now().Add(usableFor)
	return b.token, b.err
}
