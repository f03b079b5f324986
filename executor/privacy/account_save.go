package privacy

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
)

// The versions of a saved account. Each has what the earlier ones have, and an account takes the first that holds it.
const (
	accountVersion = 1
	runVersion     = 2
	pureVersion    = 3
)

func (a Account) version() byte {
	switch {
	case a.Spent().Pure > 0:
		return pureVersion
	case a.run.Clock > 0:
		return runVersion
	default:
		return accountVersion
	}
}

// sizesIn gives the bytes of a cost, and of a device without its last release.
func sizesIn(version byte) (costSize, deviceSize int) {
	costSize = 16
	if version >= pureVersion {
		costSize += 8
	}
	return costSize, len(deviceID{}) + 8 + costSize
}

// Save gives bytes for LoadAccount: a version, the cost to everyone, and each
// device's id, rounds and cost, sorted by id. With BLT, the run comes before the devices, as
// JSON after its length, and each device ends with its last release. Buffers are not included.
// With Laplace it has all that, and each cost ends with its pure ε.
func (a Account) Save() []byte {
	version := a.version()
	devices, hasRun := a.devices(), version >= runVersion
	costSize, deviceSize := sizesIn(version)
	data := appendCost(append(make([]byte, 0, 1+costSize+len(devices)*deviceSize), version), a.everyone, version)
	if hasRun {
		// A run has only finite numbers.
		text, _ := json.Marshal(a.run)
		data = append(binary.AppendUvarint(data, uint64(len(text))), text...)
	}
	for _, id := range sortedIDs(devices) {
		d := devices[id]
		data = appendCost(binary.LittleEndian.AppendUint64(append(data, id[:]...), uint64(d.rounds)), d.cost, version)
		if hasRun {
			data = binary.LittleEndian.AppendUint64(data, uint64(d.last))
		}
	}
	return data
}

var errDamaged = errors.New("the privacy account is damaged or from a newer version")

// LoadAccount reads what Save gave.
func LoadAccount(data []byte) (Account, error) {
	if len(data) == 0 {
		return Account{}, errDamaged
	}
	version := data[0]
	costSize, deviceSize := sizesIn(version)
	if version < accountVersion || version > pureVersion || len(data) < 1+costSize {
		return Account{}, errDamaged
	}
	a, hasRun, size := Account{everyone: readCost(data[1:], version)}, version >= runVersion, deviceSize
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
		d := device{rounds: int64(binary.LittleEndian.Uint64(rest)), cost: readCost(rest[8:], version)}
		if hasRun {
			d.last = int64(binary.LittleEndian.Uint64(data[deviceSize:]))
		}
		devices[deviceID(data)], a.highest = d, a.highest.AtLeast(d.cost)
	}
	a.layers = []map[deviceID]device{devices}
	return a, nil
}

func appendCost(data []byte, cost Cost, version byte) []byte {
	data = appendFloats(data, []float64{cost.MuSquared, cost.Delta})
	if version >= pureVersion {
		data = appendFloats(data, []float64{cost.Pure})
	}
	return data
}

func readCost(data []byte, version byte) Cost {
	term := func(i int) float64 { return math.Float64frombits(binary.LittleEndian.Uint64(data[8*i:])) }
	cost := Cost{MuSquared: term(0), Delta: term(1)}
	if version >= pureVersion {
		cost.Pure = term(2)
	}
	return cost
}
