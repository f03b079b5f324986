package tfevents

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/tfproto"
)

// A record is a length, its checksum, an event and its checksum.
const (
	lengthSize   = 8
	checksumSize = 4
	headSize     = lengthSize + checksumSize
)

func appendRecord(file, event []byte) []byte {
	return appendChecked(appendChecked(file, binary.LittleEndian.AppendUint64(nil, uint64(len(event)))), event)
}

func appendChecked(file, data []byte) []byte {
	return binary.LittleEndian.AppendUint32(append(file, data...), tfproto.Checksum(data))
}

// isChecked reports whether data ends in the checksum of the rest.
func isChecked(data []byte) bool {
	end := len(data) - checksumSize
	return tfproto.Checksum(data[:end]) == binary.LittleEndian.Uint32(data[end:])
}

// Steps lists the steps in a file. Whole is the file's length without a last
// record that a crash cut short. Damage anywhere else is an error.
func Steps(file []byte) (steps []int64, whole int, err error) {
	// A power cut can leave zeros in place of what was being written.
	beforeZeros := len(bytes.TrimRight(file, "\x00"))
	for {
		rest, written := file[whole:], beforeZeros-whole
		if written <= headSize {
			return steps, whole, nil
		}
		damaged := func() error { return fmt.Errorf("the record at byte %d is damaged", whole) }
		if !isChecked(rest[:headSize]) {
			return nil, 0, damaged()
		}
		length := binary.LittleEndian.Uint64(rest)
		if length > uint64(len(rest)) || int(length) > len(rest)-headSize-checksumSize {
			return steps, whole, nil
		}
		end := headSize + int(length) + checksumSize
		if !isChecked(rest[headSize:end]) {
			if written <= end {
				return steps, whole, nil
			}
			return nil, 0, damaged()
		}
		fields, err := tfproto.Parse(rest[headSize : end-checksumSize])
		if err != nil {
			return nil, 0, damaged()
		}
		if len(fields[eventSummary]) > 0 {
			steps = append(steps, int64(fields.One(eventStep).Number))
		}
		whole += end
	}
}
