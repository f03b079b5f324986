package privacy

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
)

// The versions of a saved account. One that has never had BLT keeps the first.
const (
	accountVersion = 1
	runVersion     = 2
)

const (
	costSize   = 16
	deviceSize = len(deviceID{}) + 8 + costSize
)

// Save gives bytes for LoadAccount: a version, the cost to everyone, and each
// device's id, rounds and cost, sorted by id. With BLT, the run comes before the devices, as
// JSON after its length, and each device ends with its last release. Buffers are not included.
func (a Account) Save() []byte {
	devices, hasRun := a.devices(), a.run.Clock > 0
	data := appendCost(append(make([]byte, 0, 1+costSize+len(devices)*deviceSize), accountVersion), a.everyone)
	if hasRun {
		// A run has only finite numbers.
		text, _ := json.Marshal(a.run)
		data[0] = runVersion
		data = append(binary.AppendUvarint(data, uint64(len(text))), text...)
	}
	for _, id := range sortedIDs(devices) {
		d := devices[id]
		data = appendCost(binary.LittleEndian.AppendUint64(append(data, id[:]...), uint64(d.rounds)), d.cost)
		if hasRun {
			data = binary.LittleEndian.AppendUint64(data, uint64(d.last))
		}
	}
	return data
}

var errDamaged = errors.New("the privacy account is damaged or from a newer version")

// LoadAccount reads what Save gave.
func LoadAccount(data []byte) (Account, error) {
	if len(data) < 1+costSize || (data[0] != accountVersion && data[0] != runVersion) {
		return Account{}, errDamaged
	}
	a, hasRun, size := Account{everyone: readCost(data[1:])}, data[0] == runVersion, deviceSize
	data = data[1+costSize:]
	if hasRun {
		length, read := binary.Uvarint(data)
		if read <= 0 || length > uint64(len(data)-read) || json.Unmarshal(data[read:][:length], &a.run) != nil {
			return Account{}, errDamaged
		}
		data, size = data[read:][length:], deviceSize+8
	}
	if len(data)%size != 0 {
		return Account{}, errDamaged
	}
	devices := make(map[deviceID]device, len(data)/size)
	for ; len(data) > 0; data = data[size:] {
		rest := data[len(deviceID{}):]
		d := device{rounds: int64(binary.LittleEndian.Uint64(rest)), cost: readCost(rest[8:])}
		if hasRun {
			d.last = int64(binary.LittleEndian.Uint64(data[deviceSize:]))
		}
		devices[deviceID(data)], a.highest = d, a.highest.atLeast(d.cost)
	}
	a.layers = []map[deviceID]device{devices}
	return a, nil
}

func appendCost(data []byte, cost Cost) []byte {
	return appendFloats(data, []float64{cost.MuSquared, cost.Delta})
}

func readCost(data []byte) Cost {
	return Cost{math.Float64frombits(binary.LittleEndian.Uint64(data)), math.Float64frombits(binary.LittleEndian.Uint64(data[8:]))}
}
