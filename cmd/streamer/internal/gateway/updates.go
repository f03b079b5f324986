package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

func (s *Server) postUpdate(c *call) error {
	// Asking first spares the client an upload that could not be stored.
	if _, err := s.updatePartitions(c.ctx()); err != nil {
		return err
	}
	return c.store.receive(c, c.maxBody, func(data []byte) error { return s.submit(c, data) })
}

// submit is the only way onto the updates topic, and sees each update whole.
func (s *Server) submit(c *call, data []byte) (err error) {
	if bytes.HasPrefix(data, []byte(gzipMagic)) {
		expanded := c.store.newBody(c.maxBody, c.share.spool)
		defer expanded.close()
		if data, err = gunzip(expanded, data); err != nil {
			return err
		}
	}
	found, err := s.checkUpdate(c, data)
	if err != nil {
		s.dispatcher.noteRefusal(c.client, plan.Train, err)
		return err
	}
	if len(found.unnamed) > 0 {
		// The copy does not count against the client's share, or the largest bodies would
		// have no room for it. It is brief, since it does not wait for the client.
		named := c.store.newBody(schemas.MaxRecordSize, semaphore.NewWeighted(schemas.MaxRecordSize))
		defer named.close()
		if data, err = s.addUpdateID(c, named, data, found); err != nil {
			return err
		}
	}
	partitions, err := s.updatePartitions(c.ctx())
	if err != nil {
		return err
	}
	var offset int64
	partition := kafka.PartitionFor([]byte(found.key), partitions)
	err = s.withKafka(c.ctx(), func() (err error) {
		// A random id keeps these chunks from joining any others.
		offset, err = s.kafka.ProduceValue(c.ctx(), s.intake.UpdatesTopic, partition, []byte(found.key), rand.Text(), func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
		return err
	})
	if err != nil {
		return err
	}
	s.dispatcher.noteSent(found.key, plan.Train, found.round)
	receipt := gatewayapi.FormatPosition(partition, offset)
	s.rememberSender(receipt, found.key)
	c.Header().Set("Location", gatewayapi.ReceiptsPath+receipt)
	return c.answer(http.StatusAccepted, gatewayapi.Receipt{Receipt: receipt, Topic: s.intake.UpdatesTopic, Partition: partition, Offset: offset})
}

func (s *Server) getFate(c *call) error {
	return withSemaphore(c.ctx(), c.share.lookingUp, 1, func() error { return s.lookUpFate(c) })
}

func (s *Server) lookUpFate(c *call) error {
	partition, offset, ok := gatewayapi.ParsePosition(c.request.PathValue("receipt"))
	if !ok {
		return notFound("a receipt looks like 2-4711")
	}
	row, err := strconv.ParseUint(cmp.Or(c.request.URL.Query().Get("row"), "0"), 10, 31)
	if err != nil {
		return badRequest("row must be a whole number from 0")
	}
	receipt := gatewayapi.FormatPosition(partition, offset)
	sender, found := s.senders.Load(receipt)
	if !found {
		found, err = s.readRecord(c.ctx(), s.intake.UpdatesTopic, receipt, func(record *kafka.Record) error {
			sender = string(record.Key[:min(len(record.Key), maxClientBytes+1)])
			s.rememberSender(receipt, sender)
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !found || (c.client != "" && sender != c.client) {
		return notFound("this client has no update at %s, or retention has removed it", receipt)
	}
	s.auditing.RLock()
	fate, err := s.auditor.Lookup(c.ctx(), audit.Position{
		Partition: sources.Partition{Topic: s.intake.UpdatesTopic, Index: partition}, Offset: offset, Row: int(row),
	})
	s.auditing.RUnlock()
	if err != nil {
		return err
	}
	// The pipeline tells its operator which client set the schema.
	fate.Detail, _, _ = strings.Cut(fate.Detail, " (with no model.init, client ")
	return c.answer(http.StatusOK, fate)
}

// forgetReceipts empties the cache of senders, and opens a new auditor.
func (s *Server) forgetReceipts(ctx context.Context) error {
	auditor, err := audit.Open(ctx, s.intake.Audit())
	if err != nil {
		return err
	}
	s.senders.Clear()
	s.auditing.Lock()
	defer s.auditing.Unlock()
	if s.auditor != nil {
		err = s.auditor.Close()
	}
	s.auditor = auditor
	return err
}

const maxCachedSenders = 1 << 15

// rememberSender spares a client that polls from having its update fetched each time.
func (s *Server) rememberSender(receipt string, sender any) {
	if s.sendersStored.Add(1)%maxCachedSenders == 0 {
		s.senders.Clear()
	}
	s.senders.Store(receipt, sender)
}
