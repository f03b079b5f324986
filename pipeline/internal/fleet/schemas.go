package fleet

import (
	"strconv"

	"github.com/fedstreamer/streamer/pipeline/internal/catalog"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Only the coordinator asks the registry, and its workers keep a copy of its schemas.
// Each order says how many that is, and a worker that has fewer says hello. A worker
// reports a record whose schema it lacks, and the coordinator either rejects the
// record or sends the schema and asks again.

// reasonLacking is that of such a report, whose detail is the id. It never leaves the coordinator.
const reasonLacking schemas.Reason = "lacking"

// reportLacking gives the fault that a record's summary has.
func reportLacking(table *catalog.Table, partition sources.Partition, record *sources.Record) error {
	if table == nil {
		return record.Fault
	}
	if id, lacks := table.Lacks(partition, record); lacks {
		return &schemas.Rejection{Reason: reasonLacking, Detail: strconv.Itoa(int(id))}
	}
	return record.Fault
}

// reportedLacking is the catalog.Lacker of summaries.
func reportedLacking(_ sources.Partition, summary *sources.Record) (id int32, lacks bool) {
	report, _ := summary.Fault.(*schemas.Rejection) //nolint:errorlint // the parser made it
	if report == nil || report.Reason != reasonLacking {
		return 0, false
	}
	// A garbled id is 0, which no record may have.
	number, _ := strconv.ParseInt(report.Detail, 10, 32)
	return int32(number), true
}

func (c *Coordinator) schemaCount() int { return len(c.options.Env.TakenSchemas()) }

func (c *Coordinator) sendSchemas() {
	taken := c.options.Env.TakenSchemas()
	if len(taken) == 0 {
		return
	}
	c.mutex.Lock()
	stage := c.stage
	c.mutex.Unlock()
	c.orders.post(atOnce, message{Kind: kindSchemas, Stage: stage, Schemas: taken})
}

// schemaCopy is a worker's copy of the schemas of the newest term that it has heard of.
type schemaCopy struct {
	*catalog.Table
	term Stage
}

// follow takes in what an order says of schemas, and reports whether the copy has all that it needs.
func (s *schemaCopy) follow(order message) bool {
	switch {
	case s.term.sameTerm(order.Stage):
	case order.Stage.before(s.term):
		// Nothing that comes of it can be committed.
		return true
	default:
		s.term = order.Stage
		s.Set(nil)
	}
	if len(order.Schemas) > len(s.List()) {
		s.Set(order.Schemas)
	}
	return order.SchemaCount <= len(s.List())
}
