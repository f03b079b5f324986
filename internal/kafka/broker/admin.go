package broker

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ask sends kfake a request from inside the process, which works before
// clients are admitted.
func ask[Response kmsg.Response](b *Broker, request kmsg.Request) (Response, error) {
	conn, served := net.Pipe()
	defer conn.Close()
	b.listener.enqueue(served)
	return roundTrip[Response](conn, request)
}

func roundTrip[Response kmsg.Response](conn net.Conn, request kmsg.Request) (Response, error) {
	response := request.ResponseKind().(Response)
	if _, err := conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, request, 0)); err != nil {
		return response, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return response, err
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return response, err
	}
	return response, readResponse(response, frame)
}

func readResponse(response kmsg.Response, frame []byte) error {
	body := frame[4:] // after the correlation id
	if response.IsFlexible() {
		body = body[1:] // kfake sends no header tags
	}
	return response.ReadFrom(body)
}

// partitions lists every topic's partitions.
func (b *Broker) partitions() (map[string][]int32, error) {
	metadata, err := ask[*kmsg.MetadataResponse](b, &kmsg.MetadataRequest{Version: 1})
	if err != nil {
		return nil, err
	}
	topics := make(map[string][]int32, len(metadata.Topics))
	for _, topic := range metadata.Topics {
		for _, partition := range topic.Partitions {
			topics[*topic.Topic] = append(topics[*topic.Topic], partition.Partition)
		}
	}
	return topics, nil
}

// abortCrashedTransactions writes the abort markers that kfake leaves out for
// transactions that were open at a crash. Without them the producer's next
// commit is invisible, and after another crash the aborted records appear.
// kfake does not tell which were open, and a spare marker does no harm, so
// every transactional producer gets one on every partition.
func (b *Broker) abortCrashedTransactions() error {
	topics, err := b.partitions()
	if err != nil || len(topics) == 0 {
		return err
	}
	var everywhere []kmsg.AddPartitionsToTxnRequestTopic
	for topic, partitions := range topics {
		everywhere = append(everywhere, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: partitions})
	}
	listed, err := ask[*kmsg.ListTransactionsResponse](b, kmsg.NewPtrListTransactionsRequest())
	if err != nil {
		return err
	}
	for _, producer := range listed.TransactionStates {
		if err := b.abort(producer.TransactionalID, everywhere); err != nil {
			return fmt.Errorf("aborting transaction %q: %w", producer.TransactionalID, err)
		}
	}
	return nil
}

// abort keeps the producer's epoch, so that one with nothing open is not fenced.
func (b *Broker) abort(id string, topics []kmsg.AddPartitionsToTxnRequestTopic) error {
	described, err := ask[*kmsg.DescribeTransactionsResponse](b, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})
	if err != nil {
		return err
	}
	producer := described.TransactionStates[0]
	if _, err := ask[*kmsg.AddPartitionsToTxnResponse](b, &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Topics: topics,
	}); err != nil {
		return err
	}
	ended, err := ask[*kmsg.EndTxnResponse](b, &kmsg.EndTxnRequest{
		TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Commit: false,
	})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(ended.ErrorCode)
}
