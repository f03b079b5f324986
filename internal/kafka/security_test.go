package kafka_test

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
)

const password = "hunter2-secret"

func selfSigned(t *testing.T) ([]tls.Certificate, *x509.CertPool) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	der, err := x509.CreateCertificate(nil, template, template, public, private)
	require.NoError(t, err)
	parsed, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	pool := x509.NewCertPool()
	pool.AddCert(parsed)
	return []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}, pool
}

func requireWorks(t *testing.T, config cluster.Config) {
	l := newLogIn(t, config)
	require.Equal(t, []string{"a"}, l.values(l.add(text("a"))))
}

func requireRefused(t *testing.T, config cluster.Config, cause string) {
	t.Helper()
	_, err := kafka.Dial(t.Context(), config)
	require.ErrorContains(t, err, cause)
	require.NotErrorIs(t, err, kafka.ErrUnavailable)
	require.NotContains(t, err.Error(), "hunter2")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server, trust := selfSigned(t)
	_, config := newFake(t, kfake.TLS(&tls.Config{Certificates: server}))
	requireRefused(t, config, "expects TLS")
	config.TLS = &tls.Config{}
	requireRefused(t, config, "is not trusted")
	config.TLS = &tls.Config{RootCAs: trust, ServerName: "elsewhere.example"}
	requireRefused(t, config, "is not trusted")
	config.TLS = &tls.Config{RootCAs: trust}
	requireWorks(t, config)
}

func TestTLSToAPlainBroker(t *testing.T) {
	t.Parallel()
	_, config := newFake(t)
	config.TLS = &tls.Config{}
	requireRefused(t, config, "does not use TLS")
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	server, trustServer := selfSigned(t)
	client, trustClient := selfSigned(t)
	stranger, _ := selfSigned(t)
	_, config := newFake(t, kfake.TLS(&tls.Config{Certificates: server, ClientCAs: trustClient, ClientAuth: tls.RequireAndVerifyClientCert}))
	for _, certificates := range [][]tls.Certificate{nil, stranger} {
		config.TLS = &tls.Config{RootCAs: trustServer, Certificates: certificates}
		requireRefused(t, config, "check the client certificate")
	}
	config.TLS = &tls.Config{RootCAs: trustServer, Certificates: client}
	requireWorks(t, config)
}

func TestSASL(t *testing.T) {
	t.Parallel()
	server, trust := selfSigned(t)
	for _, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		t.Run(mechanism, func(t *testing.T) {
			_, config := newFake(t, kfake.TLS(&tls.Config{Certificates: server}), kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(mechanism), "ann", password))
			config.TLS = &tls.Config{RootCAs: trust}
			config.SASL = &cluster.SASL{Mechanism: mechanism, Username: "ann", Password: "hunter2-wrong"}
			requireRefused(t, config, "check the user name, password")
			config.SASL.Password = password
			requireWorks(t, config)
		})
	}
}

func TestAMissingLogin(t *testing.T) {
	t.Parallel()
	_, config := newFake(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", password))
	requireRefused(t, config, "add SASL settings")
}

func TestBadSettings(t *testing.T) {
	_, config := newFake(t)
	config.SASL = &cluster.SASL{Mechanism: "kerberos"}
	requireRefused(t, config, "must be one of plain, scram-sha-256, scram-sha-512, oauthbearer")
	config.SASL = &cluster.SASL{Mechanism: "scram-sha-256", Username: "ann", Password: password + "\x07"}
	requireRefused(t, config, "SCRAM forbids")
	requireRefused(t, cluster.Config{}, "no Kafka broker")
	for _, address := range []string{"127.0.0.1", "127.0.0.1:", "127.0.0.1:99999", "kafka://127.0.0.1:1"} {
		requireRefused(t, cluster.Config{Brokers: []string{address}}, "must be host:port")
	}
}

func TestPrintingAConfigHidesThePassword(t *testing.T) {
	login := cluster.SASL{Mechanism: "plain", Username: "ann", Password: password}
	require.NotContains(t, fmt.Sprintf("%v %+v %#v %+v", login, login, login, cluster.Config{SASL: &login}), password)
}

func TestAnUnreachableBroker(t *testing.T) {
	t.Parallel()
	_, live := newFake(t)
	fake, dead := newFake(t)
	fake.Close()
	_, err := kafka.Dial(t.Context(), dead)
	require.ErrorIs(t, err, kafka.ErrUnavailable)
	require.ErrorContains(t, err, "cannot reach the broker at "+dead.Brokers[0])
	requireWorks(t, cluster.Config{Brokers: append(dead.Brokers, live.Brokers...)})
}

func TestAServerThatIsNotKafka(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ReadTimeout = 20 * time.Millisecond
	server.Start()
	defer server.Close()
	requireRefused(t, cluster.Config{Brokers: []string{server.Listener.Addr().String()}}, "is not a Kafka broker")
}

func TestAccessRules(t *testing.T) {
	allow := func(topic string, operation kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: topic, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: operation, Allow: true}
	}
	_, config := newFake(t, kfake.EnableSASL(), kfake.EnableACLs(), kfake.SeedTopics(1, "hidden", "readable", "listed"),
		kfake.User("PLAIN", "ann", password, allow("readable", kmsg.ACLOperationRead), allow("listed", kmsg.ACLOperationDescribe), allow("absent", kmsg.ACLOperationRead)))
	config.SASL = &cluster.SASL{Mechanism: "plain", Username: "ann", Password: password}
	client := dial(t, config)
	requireDenied := func(err error, text string) {
		t.Helper()
		require.ErrorIs(t, err, kafka.ErrDenied)
		require.NotErrorIs(t, err, kafka.ErrUnavailable)
		require.ErrorContains(t, err, text)
	}
	require.NoError(t, client.EnsureTopic(t.Context(), kafka.Topic{Name: "readable"}))
	_, err := client.Bounds(t.Context(), "hidden")
	requireDenied(err, "topic hidden: access denied")
	_, err = client.Fetch(t.Context(), kafka.FetchRequest{Topic: "listed"})
	requireDenied(err, "reading listed")
	_, err = client.Produce(t.Context(), "readable", 0, text("a"))
	requireDenied(err, "writing to readable")
	err = client.EnsureTopic(t.Context(), kafka.Topic{Name: "absent", Config: map[string]string{"retention.ms": "-1"}})
	requireDenied(err, "--create --topic absent --partitions 1 --config cleanup.policy=delete --config message.timestamp.type=LogAppendTime --config retention.ms=-1")
}

func TestAConnectionIsNotUsedPastItsLogin(t *testing.T) {
	t.Parallel()
	fake, config := newFake(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", password),
		kfake.BrokerConfigs(map[string]string{"connections.max.reauth.ms": "1000"}))
	config.SASL = &cluster.SASL{Mechanism: "plain", Username: "ann", Password: password}
	l := newLogIn(t, config)
	time.Sleep(time.Second)
	logins := 0
	fake.ControlKey(kmsg.SASLHandshake.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		logins++
		return nil, nil, false
	})
	l.add(text("a"))
	fake.Close()
	require.Positive(t, logins)
}

func TestAMechanismThatTheBrokerLacks(t *testing.T) {
	t.Parallel()
	fake, config := newFake(t)
	fake.ControlKey(kmsg.SASLHandshake.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		answer := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
		answer.ErrorCode, answer.SupportedMechanisms = kerr.UnsupportedSaslMechanism.Code, []string{"SCRAM-SHA-512"}
		return answer, nil, true
	})
	config.SASL = &cluster.SASL{Mechanism: "plain", Username: "ann", Password: password}
	requireRefused(t, config, "Unsupported SASL Mechanism")
}
