package config

import (
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/system/loopback"
)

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

// CheckListen reports an address that the embedded broker may not listen on.
// Its error continues a sentence that starts with the address.
func CheckListen(address string) error {
	host, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return errors.New("is not an address such as 127.0.0.1:9092")
	}
	if !loopback.IsHost(host) {
		return errors.New("is not a loopback address such as 127.0.0.1:9092; other machines need a real Kafka cluster")
	}
	return nil
}
