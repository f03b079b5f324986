package kafka

import (
	"errors"
	"net"
	"strconv"
	"strings"
)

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
