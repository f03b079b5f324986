package gateway

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"net/http"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

func (s *Server) postUpdate(c *call) error {
	// Asking first spares the client an upload that could not be stored.
	if _, err := s.updatePartitions(c.ctx()); err != nil {
		return err
	}
	body := s.store.newBody(s.config.Limits.MaxBody)
	defer body.close()
	data, err := body.receive(c)
	if err != nil {
		return err
	}
	return s.submit(c, data)
}

// submit is the only way onto the updates topic, and sees each update whole.
func (s *Server) submit(c *call, data []byte) error {
	found, err := s.checker.check(c.ctx(), data, c.client, s.config.Limits.MaxBody)
	if err != nil {
		return err
	}
	if found.needsID {
		named := s.store.newBody(schemas.MaxRecordSize)
		defer named.close()
		if data, err = s.addUpdateID(c, named, data); err != nil {
			return err
		}
	}
	partition, offset, err := s.publish(c.ctx(), found.key, data)
	if err != nil {
		return err
	}
	receipt := gatewayapi.FormatPosition(partition, offset)
	s.senders.put(receipt, found.key)
	c.Header().Set("Location", gatewayapi.ReceiptsPath+receipt)
	return c.answer(http.StatusAccepted, gatewayapi.Receipt{Receipt: receipt, Topic: s.config.UpdatesTopic, Partition: partition, Offset: offset})
}

// addUpdateID names the rows after the body's hash, so that the pipeline knows a
// retry when it sees one.
func (s *Server) addUpdateID(c *call, named *body, data []byte) ([]byte, error) {
	sum, step := sha256.Sum256(data), int64(1)
	if s.checker.tabular {
		// A window takes a record's rows together, and need remember only one id.
		step = 0
	}
	if err := arrowipc.AppendCounter(named, data, "update_id", int64(binary.BigEndian.Uint64(sum[:])>>2), step); err != nil {
		return nil, err
	}
	rewritten, err := named.bytes()
	if err != nil {
		return nil, err
	}
	// What is published is what was checked.
	_, err = s.checker.check(c.ctx(), rewritten, c.client, schemas.MaxRecordSize)
	if _, rejected := errors.AsType[*schemas.Rejection](err); rejected {
		return nil, errNoRetryKey
	}
	return rewritten, err
}

var errNoRetryKey = schemas.Reject(schemas.ReasonSchema,
	"a row has a null update_id, so a retry could count twice; fill it in, or leave the column out")

func (s *Server) publish(ctx context.Context, key string, data []byte) (partition int32, offset int64, err error) {
	partitions, err := s.updatePartitions(ctx)
	if err != nil {
		return 0, 0, err
	}
	partition = kafka.PartitionFor([]byte(key), partitions)
	err = s.withKafka(ctx, func() (err error) {
		// A random id keeps these chunks from joining any others.
		offset, err = s.kafka.ProduceValue(ctx, s.config.UpdatesTopic, partition, []byte(key), rand.Text(), func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
		return err
	})
	return partition, offset, err
}
