package privacy

import (
	"crypto/sha256"
	"maps"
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
	run    run
}

// run is the newest releases with BLT, back to the last change of its settings.
type run struct {
	// Name spells those settings.
	Name string `json:"name"`
	// Clock counts the releases of this run and all earlier ones.
	Clock     int64     `json:"clock"`
	Costliest costliest `json:"costliest"`
	// buffers are those that the newest release left, or nil.
	buffers []byte
}

// deviceID is a hash of a client id, so that each device takes the same room.
type deviceID [16]byte

type device struct {
	rounds int64
	cost   Cost
	// last is the run's Clock after the newest release with BLT that it counted in.
	last int64
}

func identify(client []byte) deviceID {
	sum := sha256.Sum256(client)
	return deviceID(sum[:len(deviceID{})])
}

// AccountOf gives an account in which every device has spent a cost.
func AccountOf(cost Cost) Account { return Account{everyone: cost} }

// Spent is the cost to the device that has lost most.
func (a Account) Spent() Cost { return a.everyone.Plus(a.highest) }

// Plus gives the account after every device has spent a cost more.
func (a Account) Plus(cost Cost) Account {
	a.everyone = a.everyone.Plus(cost)
	return a
}

// Buffers gives what BLT remembers of earlier noise, encrypted, or nil. It must not be changed.
func (a Account) Buffers() []byte { return a.run.buffers }

// WithBuffers puts back the Buffers that were saved with an account. With nil, later noise
// takes none of the earlier back, which costs accuracy and no privacy.
func (a Account) WithBuffers(buffers []byte) Account {
	a.run.buffers = buffers
	return a
}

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

// counting gives the account after some devices have counted in a round.
func (a Account) counting(ids map[deviceID]struct{}, charge func(*device)) Account {
	top := make(map[deviceID]device, len(ids))
	var d device
	for id := range ids {
		d = a.device(id)
		d.rounds++
		charge(&d)
		top[id], a.highest = d, a.highest.AtLeast(d.cost)
	}
	layers := a.layers
	for len(layers) > 0 && len(layers[len(layers)-1]) <= 2*len(top) {
		merged := maps.Clone(layers[len(layers)-1])
		maps.Copy(merged, top)
		layers, top = layers[:len(layers)-1], merged
	}
	a.layers = append(slices.Clip(layers), top)
	return a
}
