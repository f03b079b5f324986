// Package kafkatest gives tests a Kafka cluster: the embedded broker, or the
// brokers that STREAMER_TEST_BROKERS lists.
package kafkatest

import (
	"crypto/rand"
	"errors"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
)

const brokersVariable = "STREAMER_TEST_BROKERS"

// Real reports whether Cluster gives an external cluster.
func Real() bool { return os.Getenv(brokersVariable) != "" }

// Cluster gives a cluster that runs until the test ends. Other tests may share
// it, so take topic and group names from Name.
func Cluster(t testing.TB) cluster.Config {
	t.Helper()
	if Real() {
		return cluster.Config{Brokers: strings.Split(os.Getenv(brokersVariable), ",")}
	}
	address, err := embedded.acquire()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, embedded.release()) })
	return cluster.Config{Brokers: []string{address}}
}

// Failover gives a short failover timeout, or on an external cluster the shortest
// that Kafka's stock group.min.session.timeout.ms allows.
func Failover(short time.Duration) time.Duration {
	if Real() {
		return 10 * time.Second
	}
	return short
}

var notInTopicName = regexp.MustCompile(`[^a-z0-9]+`)

// Name gives a new prefix for topics and groups at each call.
func Name(t testing.TB) string {
	name := notInTopicName.ReplaceAllString(strings.ToLower(t.Name()), "-")
	return name[:min(len(name), 40)] + "-" + strings.ToLower(rand.Text()[:10])
}

// sharedBroker runs for as long as any test uses it.
type sharedBroker struct {
	mu     sync.Mutex
	users  int
	dir    string
	broker *broker.Broker
}

var embedded sharedBroker

func (s *sharedBroker) acquire() (address string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		if s.dir, err = os.MkdirTemp("", "kafkatest"); err != nil {
			return "", err
		}
		if s.broker, err = broker.Start(broker.Options{Listen: "127.0.0.1:0", Dir: s.dir}); err != nil {
			return "", errors.Join(err, os.RemoveAll(s.dir))
		}
	}
	s.users++
	return s.broker.Addr(), nil
}

func (s *sharedBroker) release() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users > 0 {
		return nil
	}
	return errors.Join(s.broker.Close(), os.RemoveAll(s.dir))
}
