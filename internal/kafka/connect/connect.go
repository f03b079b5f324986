// Package connect checks the settings of a Kafka connection that config files and flags share.
package connect

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// DefaultPartitions is how many partitions a new topic of updates gets.
const DefaultPartitions = 4

// SASLMechanisms lists the values of cluster.SASL's Mechanism.
var SASLMechanisms = []string{"plain", "scram-sha-256", "scram-sha-512"}

// CheckTopic reports a name that Kafka would refuse. Its error continues a
// sentence that starts with the name.
func CheckTopic(name string) error {
	if kafka.CheckTopicName(name) != nil {
		return errors.New("is not a Kafka topic name, which holds 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'")
	}
	return nil
}

// ParseBrokers reads addresses separated by commas. The port defaults to 9092.
// Its error continues a sentence that starts with the text.
func ParseBrokers(text string) ([]string, error) {
	var brokers []string
	for address := range strings.SplitSeq(text, ",") {
		address = strings.TrimSpace(address)
		if strings.Contains(address, "://") {
			return nil, errors.New("must be host:port, with no scheme in front")
		}
		if !strings.Contains(address, ":") || strings.HasSuffix(address, "]") {
			address += ":9092"
		}
		host, port, err := net.SplitHostPort(address)
		n, portErr := strconv.ParseUint(port, 10, 16)
		if err != nil || portErr != nil || n == 0 || strings.Trim(host, "0123456789") == "" || strings.ContainsAny(host, " /@") {
			return nil, errors.New("is not an address such as 127.0.0.1:9092")
		}
		brokers = append(brokers, address)
	}
	return brokers, nil
}

// Probe reports a cluster that cannot be reached.
func Probe(ctx context.Context, reach cluster.Config) error {
	client, err := kafka.Dial(ctx, reach)
	if err != nil {
		return err
	}
	return client.Close()
}
