package rowrecord

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"time"

	"github.com/fedstreamer/streamer/schemas"
)

var avroTypes = [...]any{
	schemas.TextCell: "string", schemas.IntCell: "long", schemas.FloatCell: "double",
	schemas.TimeCell: map[string]string{"type": "long", "logicalType": "timestamp-millis"},
}

// AvroSchema describes the rows of a table that has passed its Check. Every field may be
// null, and is by default, so schemas that differ in their columns read each other's records.
func AvroSchema(table schemas.Table) string {
	fields := []map[string]any{}
	for _, column := range table.Columns {
		name := avroName(column.Name)
		field := map[string]any{"name": name, "type": []any{"null", avroTypes[column.Type]}, "default": nil}
		if name != column.Name {
			field["doc"] = column.Name
		}
		fields = append(fields, field)
	}
	// Maps of strings always encode.
	text, _ := json.Marshal(map[string]any{"type": "record", "namespace": "streamer", "name": "Row", "fields": fields})
	return string(text)
}

// notInAvroName also finds what looks like an escape, so that no two names become one.
var notInAvroName = regexp.MustCompile(`^[0-9]|[^A-Za-z0-9_]|_x[0-9A-F]{2}`)

// avroName spells each byte that Avro does not allow as _x and two hex digits. It depends
// on no other column, so a field keeps its name when the schema grows.
func avroName(column string) string {
	return notInAvroName.ReplaceAllStringFunc(column, func(found string) (escaped string) {
		if found[0] == '_' {
			return "_x5F" + found[1:]
		}
		for _, b := range []byte(found) {
			escaped += fmt.Sprintf("_x%02X", b)
		}
		return escaped
	})
}

// Avro gives each row in Confluent's frame, which has the id of the table's AvroSchema.
func Avro(table schemas.Table, schemaID int32) [][]byte {
	values := make([][]byte, table.Rows())
	for row := range values {
		value := binary.BigEndian.AppendUint32([]byte{0}, uint32(schemaID))
		for _, column := range table.Columns {
			value = appendAvroCell(value, column.Values[row])
		}
		values[row] = value
	}
	return values
}

// appendAvroCell adds a union's branch and its value. Go's varints are Avro's longs.
func appendAvroCell(data []byte, cell any) []byte {
	if cell == nil {
		return binary.AppendVarint(data, 0)
	}
	data = binary.AppendVarint(data, 1)
	switch cell := cell.(type) {
	case string:
		data = append(binary.AppendVarint(data, int64(len(cell))), cell...)
	case int64:
		data = binary.AppendVarint(data, cell)
	case float64:
		data = binary.LittleEndian.AppendUint64(data, math.Float64bits(cell))
	case time.Time:
		data = binary.AppendVarint(data, cell.UnixMilli())
	}
	return data
}
