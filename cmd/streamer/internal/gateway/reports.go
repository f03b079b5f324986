package gateway

import (
	"bytes"
	"errors"
	"net/http"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

// postReport needs no id for a retry, since a client counts once in an evaluation.
func (s *Server) postReport(c *call) error {
	// The pipeline may have gained its evaluation since this gateway started.
	if s.intake.ReportsTopic == "" || (!s.intake.Evaluates && !s.dispatcher.hasSeenEvaluation()) {
		return notFound("this pipeline evaluates no release, since its config has no evaluation section")
	}
	err := c.store.receive(c, plan.MaxReport, func(data []byte) (err error) {
		if bytes.HasPrefix(data, []byte(gzipMagic)) {
			expanded := c.store.newBody(plan.MaxReport, c.share.spool)
			defer expanded.close()
			if data, err = gunzip(expanded, data); err != nil {
				return err
			}
		}
		return s.submitReport(c, data)
	})
	s.dispatcher.noteRefusal(c.client, plan.Evaluate, err)
	return err
}

func (s *Server) submitReport(c *call, data []byte) error {
	client, release, err := checkReports(data, c.client)
	if err != nil {
		return err
	}
	var offset int64
	err = s.withKafka(c.ctx(), func() (err error) {
		offset, err = s.kafka.Produce(c.ctx(), s.intake.ReportsTopic, 0, kafka.Message{Key: []byte(client), Value: data})
		return err
	})
	if err != nil {
		return err
	}
	s.dispatcher.noteSent(client, plan.Evaluate, release)
	return c.answer(http.StatusAccepted, gatewayapi.Receipt{Topic: s.intake.ReportsTopic, Offset: offset})
}

// checkReports reads every row, and gives the client and the release of the first. If
// there is a sender, all must be that client's.
func checkReports(data []byte, sender string) (client string, release int64, err error) {
	decoder := schemas.NewDecoderFor(reading.Settings{Report: true})
	decoder.SetMaxExpansion(plan.MaxReport)
	rows, err := decoder.Decode([]byte(sender), data)
	if err != nil {
		return "", 0, err
	}
	var report schemas.Update
	for row := range rows {
		err := decoder.Row(row, &report)
		if sender != "" && len(report.ClientID) > 0 && string(report.ClientID) != sender {
			return "", 0, forbidden("row %d names another client than the sender, %q; leave client_id out, or send that", row, sender)
		}
		if err == nil {
			err = plan.CheckReport(&report)
		}
		if rejection, is := errors.AsType[*schemas.Rejection](err); is && rows > 1 {
			return "", 0, schemas.Reject(rejection.Reason, "row %d: %s", row, rejection.Detail)
		} else if err != nil {
			return "", 0, err
		}
		if row == 0 {
			client, release = string(report.ClientID), report.Round
		}
	}
	return client, release, nil
}
