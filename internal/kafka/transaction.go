package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/addpartitionstotxn"
	"github.com/segmentio/kafka-go/protocol/endtxn"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/initproducerid"
	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/internal/format/chunk"
)

const (
	// transactionTimeout is how long the cluster lets a transaction stay open. One whose
	// transaction.max.timeout.ms is lower is asked for Java's default.
	transactionTimeout, shortTransactionTimeout = 10 * time.Minute, time.Minute
	// coordinatorPatience outlasts the making of the cluster's topic of transactions.
	coordinatorPatience = 15 * time.Second
	// parallelWrites bounds the partitions that a transaction writes at once.
	parallelWrites = 8
)

// Transactor writes transactions, for one goroutine. After an error it is of no more use.
type Transactor struct {
	client      *Client
	id          string
	coordinator string
	producer    int64
	epoch       int16
	topic       string
	// sequences has the number of each partition's next record.
	sequences map[int32]int32
}

// NewTransactor fences every earlier Transactor with the same transactional id: once it
// returns, their transactions have ended, and the brokers refuse their writes.
func (c *Client) NewTransactor(ctx context.Context, id, topic string) (*Transactor, error) {
	t := &Transactor{client: c, id: id, topic: topic, sequences: map[int32]int32{}}
	err := t.begin(ctx, transactionTimeout)
	if errors.Is(err, kafkago.InvalidTransactionTimeout) {
		err = t.begin(ctx, shortTransactionTimeout)
	}
	if err != nil {
		return nil, fmt.Errorf("taking the transactional id %s: %w", id, err)
	}
	return t, nil
}

func (t *Transactor) begin(ctx context.Context, timeout time.Duration) error {
	request := &initproducerid.Request{TransactionalID: t.id, TransactionTimeoutMs: milliseconds(timeout)}
	return askCoordinator(ctx, t, request, func(answer *initproducerid.Response) int16 {
		t.producer, t.epoch = answer.ProducerID, answer.ProducerEpoch
		return answer.ErrorCode
	})
}

// Commit writes all the messages or none, each list to the partition of its index, and
// returns once readers of committed records see them. At least one list must have some.
func (t *Transactor) Commit(ctx context.Context, byPartition [][]Message) error {
	if err := t.addPartitions(ctx, byPartition); err != nil {
		return fmt.Errorf("beginning a transaction on topic %s: %w", t.topic, err)
	}
	ends := make([]int64, len(byPartition))
	writes, writing := errgroup.WithContext(ctx)
	writes.SetLimit(parallelWrites)
	for i, messages := range byPartition {
		partition := int32(i)
		by := signature{t.id, t.producer, t.epoch, t.sequences[partition]}
		t.sequences[partition] = sequenceAfter(by.sequence, len(messages))
		writes.Go(func() (err error) {
			ends[i], err = t.write(writing, partition, messages, by)
			return err
		})
	}
	if err := writes.Wait(); err != nil {
		return err
	}
	request := &endtxn.Request{TransactionalID: t.id, ProducerID: t.producer, ProducerEpoch: t.epoch, Committed: true}
	if err := askCoordinator(ctx, t, request, func(answer *endtxn.Response) int16 { return answer.ErrorCode }); err != nil {
		return fmt.Errorf("committing a transaction on topic %s: %w", t.topic, err)
	}
	return t.awaitMarkers(ctx, ends)
}

func (t *Transactor) addPartitions(ctx context.Context, byPartition [][]Message) error {
	added := addpartitionstotxn.RequestTopic{Name: t.topic}
	for partition, messages := range byPartition {
		if len(messages) > 0 {
			added.Partitions = append(added.Partitions, int32(partition))
		}
	}
	request := &addpartitionstotxn.Request{
		TransactionalID: t.id, ProducerID: t.producer, ProducerEpoch: t.epoch, Topics: []addpartitionstotxn.RequestTopic{added},
	}
	return askCoordinator(ctx, t, request, firstAddError)
}

// firstAddError prefers a cause to the code that it gives the other partitions.
func firstAddError(answer *addpartitionstotxn.Response) (code int16) {
	const notAttempted = 55
	for _, topic := range answer.Results {
		for _, partition := range topic.Results {
			if partition.ErrorCode != 0 && (code == 0 || code == notAttempted) {
				code = partition.ErrorCode
			}
		}
	}
	return code
}

// write gives the offset after the last message, or 0 for none.
func (t *Transactor) write(ctx context.Context, partition int32, messages []Message, by signature) (end int64, _ error) {
	for len(messages) > 0 {
		count, size := nextBatch(messages)
		request, err := encodeProduce(t.topic, partition, messages[:count], size, &by)
		if err != nil {
			return 0, err
		}
		offset, err := t.client.sendBatch(ctx, t.topic, partition, request)
		if err != nil {
			return 0, err
		}
		end = offset + int64(count)
		by.sequence = sequenceAfter(by.sequence, count)
		messages = messages[count:]
	}
	return end, nil
}

// awaitMarkers waits for the end of a transaction to reach its partitions, which the
// coordinator sees to only after it has answered.
func (t *Transactor) awaitMarkers(ctx context.Context, ends []int64) error {
	_, err := retryFor(ctx, coordinatorPatience, isPassing, func() (any, error) {
		bounds, err := t.client.Bounds(ctx, t.topic)
		if err != nil {
			return nil, err
		}
		for partition, end := range ends {
			if bounds[int32(partition)].End < end {
				return nil, unavailable("%s partition %d does not show a committed transaction yet", t.topic, partition)
			}
		}
		return nil, nil
	})
	return err
}

// askCoordinator makes a request that is safe to repeat, and follows a coordinator that moves.
func askCoordinator[Response any](ctx context.Context, t *Transactor, request protocol.Message, code func(Response) int16) error {
	_, err := retryFor(ctx, coordinatorPatience, isPassing, func() (any, error) {
		if err := t.findCoordinator(ctx); err != nil {
			return nil, err
		}
		answer, err := call[Response](ctx, t.client, t.coordinator, request, stallTimeout)
		if err == nil {
			err = refused(code(answer), "")
		}
		if err != nil && !errors.Is(err, kafkago.ConcurrentTransactions) {
			t.coordinator = ""
		}
		return nil, err
	})
	return err
}

func (t *Transactor) findCoordinator(ctx context.Context) (err error) {
	if t.coordinator != "" {
		return nil
	}
	request := &findcoordinator.Request{Key: t.id, KeyType: int8(kafkago.CoordinatorKeyTypeTransaction)}
	t.coordinator, err = t.client.findCoordinator(ctx, request, "transaction.state.log.replication.factor")
	return err
}

// sequenceAfter wraps around as brokers do.
func sequenceAfter(sequence int32, count int) int32 { return (sequence + int32(count)) & math.MaxInt32 }

// signature says which producer a batch is from, and numbers its first record.
type signature struct {
	transactionalID string
	producer        int64
	epoch           int16
	sequence        int32
}

// sign edits an encoded batch, since kafka-go writes every batch as from no producer.
func (s *signature) sign(batch []byte) {
	const producerAt, epochAt, sequenceAt = 43, 51, 53
	order := binary.BigEndian
	order.PutUint16(batch[attributesAt:], order.Uint16(batch[attributesAt:])|flagTransactional)
	order.PutUint64(batch[producerAt:], uint64(s.producer))
	order.PutUint16(batch[epochAt:], uint16(s.epoch))
	order.PutUint32(batch[sequenceAt:], uint32(s.sequence))
	order.PutUint32(batch[crcAt:], chunk.Checksum(batch[attributesAt:]))
}
