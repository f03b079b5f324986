package privacy

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"maps"
	"math"
	"slices"
)

// Account is what a pipeline's releases have cost so far. It never changes, and
// the zero Account has spent nothing.
type Account struct {
	// everyone is the cost of the rounds with no cap, which any device may have
	// been in. highest is the most that capped rounds have cost one device.
	everyone, highest Cost
	// layers holds the devices of capped rounds, oldest and largest layer first.
	// Accounts share layers, so that a round does not copy the whole fleet.
	layers []map[deviceID]device
}

// deviceID is a hash of a client id, so that each device takes the same room.
type deviceID [16]byte

type device struct {
	rounds int64
	cost   Cost
}

func identify(client []byte) deviceID {
	sum := sha256.Sum256(client)
	return deviceID(sum[:len(deviceID{})])
}

// AccountOf gives an account in which every device has spent a cost.
func AccountOf(cost Cost) Account { return Account{everyone: cost} }

// Spent is the cost to the device that has lost most.
func (a Account) Spent() Cost { return a.everyone.Plus(a.highest) }

// Afresh gives an account that remembers each device's rounds but not their
// cost, to measure a replay by itself.
func (a Account) Afresh() Account {
	devices := a.devices()
	for id, d := range devices {
		devices[id] = device{rounds: d.rounds}
	}
	return Account{layers: []map[deviceID]device{devices}}
}

func (a Account) device(id deviceID) device {
	for _, layer := range slices.Backward(a.layers) {
		if d, found := layer[id]; found {
			return d
		}
	}
	return device{}
}

func (a Account) devices() map[deviceID]device {
	all := map[deviceID]device{}
	for _, layer := range a.layers {
		maps.Copy(all, layer)
	}
	return all
}

// Charge gathers the devices of one round. One goroutine drives it.
type Charge struct {
	account Account
	cap     int64
	cost    Cost
	devices map[deviceID]device
}

// Open starts the charge for a release with some settings.
func (a Account) Open(settings Settings) *Charge {
	return &Charge{account: a, cap: int64(settings.MaxParticipations), cost: settings.Cost(1), devices: map[deviceID]device{}}
}

// Admits is false for a device that has reached the cap in earlier rounds.
func (c *Charge) Admits(client []byte) bool {
	return c.cap == 0 || c.account.device(identify(client)).rounds < c.cap
}

// Add notes that a device counts in the round. Repeats cost nothing more.
func (c *Charge) Add(client []byte) {
	if c.cap == 0 {
		return
	}
	c.add(identify(client))
}

func (c *Charge) add(id deviceID) {
	before := c.account.device(id)
	c.devices[id] = device{before.rounds + 1, before.cost.Plus(c.cost)}
}

// Devices gives the sorted hashes of the devices that were added, 16 bytes each. It is
// empty with no cap, since the cost then does not depend on them.
func (c *Charge) Devices() []byte {
	data := make([]byte, 0, len(c.devices)*len(deviceID{}))
	for _, id := range sortedIDs(c.devices) {
		data = append(data, id[:]...)
	}
	return data
}

// AddDevices is Add for each device of another charge's Devices.
func (c *Charge) AddDevices(hashes []byte) error {
	if len(hashes)%len(deviceID{}) != 0 {
		return errors.New("the list of devices is damaged")
	}
	for id := range slices.Chunk(hashes, len(deviceID{})) {
		c.add(deviceID(id))
	}
	return nil
}

func sortedIDs(devices map[deviceID]device) []deviceID {
	return slices.SortedFunc(maps.Keys(devices), func(a, b deviceID) int { return bytes.Compare(a[:], b[:]) })
}

// Settle gives the account after the release.
func (c *Charge) Settle() Account {
	next := c.account
	if c.cap == 0 {
		next.everyone = next.everyone.Plus(c.cost)
		return next
	}
	for _, d := range c.devices {
		next.highest = next.highest.atLeast(d.cost)
	}
	layers, top := next.layers, maps.Clone(c.devices)
	for len(layers) > 0 && len(layers[len(layers)-1]) <= 2*len(top) {
		merged := maps.Clone(layers[len(layers)-1])
		maps.Copy(merged, top)
		layers, top = layers[:len(layers)-1], merged
	}
	next.layers = append(slices.Clip(layers), top)
	return next
}

const (
	accountVersion = 1
	costSize       = 16
	deviceSize     = len(deviceID{}) + 8 + costSize
)

// Save gives bytes for LoadAccount: a version, the cost to everyone, and each
// device's id, rounds and cost, sorted by id.
func (a Account) Save() []byte {
	devices := a.devices()
	data := appendCost(append(make([]byte, 0, 1+costSize+len(devices)*deviceSize), accountVersion), a.everyone)
	for _, id := range sortedIDs(devices) {
		d := devices[id]
		data = appendCost(binary.LittleEndian.AppendUint64(append(data, id[:]...), uint64(d.rounds)), d.cost)
	}
	return data
}

// LoadAccount reads what Save gave.
func LoadAccount(data []byte) (Account, error) {
	if len(data) < 1+costSize || data[0] != accountVersion || (len(data)-1-costSize)%deviceSize != 0 {
		return Account{}, errors.New("the privacy account is damaged or from a newer version")
	}
	devices := make(map[deviceID]device, len(data)/deviceSize)
	a := Account{everyone: readCost(data[1:]), layers: []map[deviceID]device{devices}}
	for saved := range slices.Chunk(data[1+costSize:], deviceSize) {
		id, rest := deviceID(saved), saved[len(deviceID{}):]
		d := device{int64(binary.LittleEndian.Uint64(rest)), readCost(rest[8:])}
		devices[id], a.highest = d, a.highest.atLeast(d.cost)
	}
	return a, nil
}

func appendCost(data []byte, cost Cost) []byte {
	return appendFloats(data, []float64{cost.MuSquared, cost.Delta})
}

func readCost(data []byte) Cost {
	return Cost{math.Float64frombits(binary.LittleEndian.Uint64(data)), math.Float64frombits(binary.LittleEndian.Uint64(data[8:]))}
}
