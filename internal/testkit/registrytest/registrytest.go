// Package registrytest has a registry in memory, and records for it.
package registrytest

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"sync"

	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/registry"
)

// Event is a schema for Bare and Framed, with the columns client_id, time and v.
var Event = registry.Schema{Type: registry.Avro, Text: `{"type": "record", "name": "Event", "fields": [
	{"name": "client_id", "type": "string"}, {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
	{"name": "v", "type": "double"}]}`}

// Bare is an Event.
func Bare(client string, millis int64, v float64) []byte {
	data := append(binary.AppendVarint(nil, int64(len(client))), client...)
	return binary.LittleEndian.AppendUint64(binary.AppendVarint(data, millis), math.Float64bits(v))
}

// Framed puts Confluent's frame before some data.
func Framed(id int32, data []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), data...)
}

// Registry is a registry.Registry. The zero value has no schemas.
type Registry struct {
	mutex    sync.Mutex
	schemas  map[int32]registry.Schema
	listed   []int32
	down     bool
	requests int
}

// Add registers a schema. If listed, it is in a subject of every topic.
func (r *Registry) Add(id int32, schema registry.Schema, listed bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.schemas == nil {
		r.schemas = map[int32]registry.Schema{}
	}
	r.schemas[id] = schema
	if listed {
		r.listed = append(r.listed, id)
	}
}

// SetDown starts or ends an outage.
func (r *Registry) SetDown(down bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.down = down
}

// Requests counts the calls of Schema and IDs.
func (r *Registry) Requests() int {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.requests
}

func (r *Registry) begin() error {
	r.requests++
	if r.down {
		return fmt.Errorf("the registry is %w", sources.ErrUnavailable)
	}
	return nil
}

// Schema implements registry.Registry.
func (r *Registry) Schema(_ context.Context, _ string, id int32) (registry.Schema, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	schema, known := r.schemas[id]
	err := r.begin()
	if err == nil && !known {
		err = registry.ErrUnknown
	}
	return schema, err
}

// IDs implements registry.Registry.
func (r *Registry) IDs(context.Context, string) ([]int32, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.listed, r.begin()
}
