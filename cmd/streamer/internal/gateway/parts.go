package gateway

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// Parts wait on a topic of their own, which the pipeline never reads. Were they
// chunks on the updates topic, a client could have one version of a chunk checked
// and another one counted.
const (
	partsPartitions = 4
	// maxUploadBytes fits the longest list of parts.
	maxUploadBytes = 2 << 20
)

var partsConfig = map[string]string{"retention.ms": "86400000", "segment.ms": "3600000"}

func (s *Server) partsTopic() string { return s.name + ".uploads" }

func (s *Server) postPart(c *call) error {
	if _, err := s.updatePartitions(c.ctx()); err != nil {
		return err
	}
	return c.store.receive(c, min(gatewayapi.MaxPartSize, c.maxBody), func(data []byte) error { return s.storePart(c, data) })
}

func (s *Server) storePart(c *call, data []byte) error {
	if len(data) == 0 {
		return badRequest("the part is empty")
	}
	var name string
	err := s.withKafka(c.ctx(), func() error {
		if !s.partsReady.Load() {
			if err := s.kafka.EnsureTopic(c.ctx(), kafka.Topic{Name: s.partsTopic(), Partitions: partsPartitions, Config: partsConfig, Logger: s.logger}); err != nil {
				return err
			}
			if _, err := s.kafka.CheckTopic(c.ctx(), s.partsTopic(), kafka.Needs{}, s.logger); err != nil {
				return err
			}
		}
		partitions, err := s.kafka.Partitions(c.ctx(), s.partsTopic())
		s.partsReady.Store(err == nil)
		if err != nil {
			return err
		}
		partition := kafka.PartitionFor(nil, len(partitions))
		offset, err := s.kafka.Produce(c.ctx(), s.partsTopic(), partition, kafka.Message{Key: []byte(c.client), Value: data})
		name = gatewayapi.FormatPosition(partition, offset)
		return err
	})
	if err != nil {
		return err
	}
	return c.answer(http.StatusCreated, gatewayapi.Part{Part: name})
}

func (s *Server) postUpload(c *call) error {
	upload, wantSum, err := s.readUpload(c)
	if err != nil {
		return err
	}
	body, sum := c.store.newBody(upload.Size, c.share.spool), sha256.New()
	defer body.close()
	for i, name := range upload.Parts {
		found, err := s.readRecord(c.ctx(), s.partsTopic(), name, func(record *kafka.Record) error {
			if string(record.Key) != c.client {
				return errNoRecord
			}
			if body.size+int64(len(record.Value)) > upload.Size {
				return badRequest("the parts hold more than the stated size of %d bytes", upload.Size)
			}
			_, err := io.MultiWriter(body, sum).Write(record.Value)
			return err
		})
		if err != nil {
			return err
		}
		if !found {
			return partGone("part %d of the list has expired, or was not stored by this client", i+1)
		}
	}
	if body.size != upload.Size || !bytes.Equal(sum.Sum(nil), wantSum) {
		return badRequest("the parts hold %d bytes with SHA-256 %x, which is not what was stated; check their order", body.size, sum.Sum(nil))
	}
	data, err := body.bytes()
	if err != nil {
		return err
	}
	return s.submit(c, data)
}

func (s *Server) readUpload(c *call) (upload gatewayapi.Upload, sum []byte, _ error) {
	err := c.store.receive(c, maxUploadBytes, func(data []byte) error {
		if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &upload); err != nil {
			return badRequest("the body must be JSON with parts, size and sha256: %v", err)
		}
		return nil
	})
	if err != nil {
		return upload, nil, err
	}
	sum, err = hex.DecodeString(upload.SHA256)
	switch {
	case upload.Size > c.maxBody:
		return upload, nil, errBodySize(c.maxBody)
	case len(upload.Parts) == 0 || len(upload.Parts) > gatewayapi.MaxParts:
		return upload, nil, badRequest("parts must list 1 to %d parts", gatewayapi.MaxParts)
	case upload.Size < 1:
		return upload, nil, badRequest("size must be the number of bytes in the whole update")
	case err != nil || len(sum) != sha256.Size:
		return upload, nil, badRequest("sha256 must be 64 hex digits")
	}
	// Repeats would let one small part stand for a huge update.
	seen := map[string]bool{}
	for i, name := range upload.Parts {
		partition, offset, ok := gatewayapi.ParsePosition(name)
		if !ok || seen[name] || name != gatewayapi.FormatPosition(partition, offset) {
			return upload, nil, badRequest("part %d of the list is repeated, or is not a name that %s gave", i+1, gatewayapi.PartsPath)
		}
		seen[name] = true
	}
	return upload, sum, nil
}

// errNoRecord, from a visit, makes a record count as not found.
var errNoRecord = errors.New("no such record")

// readRecord visits the record that a part's name or a receipt stands for.
func (s *Server) readRecord(ctx context.Context, topic, position string, visit func(*kafka.Record) error) (found bool, _ error) {
	partition, offset, ok := gatewayapi.ParsePosition(position)
	if !ok {
		return false, nil
	}
	err := s.withKafka(ctx, func() error {
		// Fetch would wait for a partition that does not exist to appear.
		partitions, err := s.kafka.Partitions(ctx, topic)
		if err != nil {
			return err
		}
		if int(partition) >= len(partitions) {
			return errNoRecord
		}
		batch, err := s.kafka.Fetch(ctx, kafka.FetchRequest{Topic: topic, Partition: partition, Offset: offset, MaxBytes: 1})
		if err != nil {
			return err
		}
		defer batch.Release()
		if len(batch.Records) == 0 || batch.Records[0].Offset != offset {
			return errNoRecord
		}
		return visit(&batch.Records[0])
	})
	if kafka.IsOutOfRange(err) || errors.Is(err, kafka.ErrNoTopic) || errors.Is(err, errNoRecord) {
		return false, nil
	}
	return err == nil, err
}
