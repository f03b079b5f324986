package privacy

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
)

// Charge gathers the devices of one round. One goroutine drives it.
type Charge struct {
	account  Account
	settings Settings
	// runName is that of the run of BLT that the settings call for, or empty.
	runName string
	devices map[deviceID]struct{}
	// added spares a window the hash of a client for each of its rows.
	added map[string]struct{}
	// buffers is nil until the release has had correlated noise.
	buffers []byte
}

// Open starts the charge for a release with some settings.
func (a Account) Open(settings Settings) *Charge {
	c := &Charge{account: a, settings: settings, devices: map[deviceID]struct{}{}, added: map[string]struct{}{}}
	if settings.BLT != nil {
		// Checked settings are finite.
		name, _ := json.Marshal([]any{settings.NoiseMultiplier, settings.MaxParticipations, settings.BLT})
		c.runName = string(name)
	}
	return c
}

// Rebase has the devices that were added charged to another account.
func (c *Charge) Rebase(a Account) { c.account = a }

// run is that of the release: the account's, or else a new one.
func (c *Charge) run() run {
	if r := c.account.run; r.Name != c.runName {
		return run{Name: c.runName, Clock: r.Clock}
	}
	return c.account.run
}

// Admits is false for a device that has reached the cap in earlier rounds.
func (c *Charge) Admits(client []byte) bool {
	limit := int64(c.settings.MaxParticipations)
	return limit == 0 || c.account.device(identify(client)).rounds < limit
}

// Rest is how many more noised releases BLT needs before a device counts again.
func (c *Charge) Rest(client []byte) int64 {
	if c.settings.BLT == nil {
		return 0
	}
	r := c.run()
	since := r.Clock + 1 - c.account.device(identify(client)).last
	if since > r.Costliest.Releases {
		// It has not counted in this run.
		return 0
	}
	return max(c.settings.BLT.MinSeparation-since, 0)
}

// Add notes that a device counts in the round. Repeats cost nothing more.
func (c *Charge) Add(client []byte) {
	if _, found := c.added[string(client)]; !found {
		c.added[string(client)], c.devices[identify(client)] = struct{}{}, struct{}{}
	}
}

// Devices gives the sorted hashes of the devices that were added, 16 bytes each. It is
// empty with no cap, since the cost then does not depend on them.
func (c *Charge) Devices() []byte {
	if c.settings.MaxParticipations == 0 {
		return []byte{}
	}
	return c.everyDevice()
}

func (c *Charge) everyDevice() []byte {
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
		c.devices[deviceID(id)] = struct{}{}
	}
	return nil
}

func sortedIDs[V any](devices map[deviceID]V) []deviceID {
	return slices.SortedFunc(maps.Keys(devices), func(a, b deviceID) int { return bytes.Compare(a[:], b[:]) })
}

// Settle gives the account after the release.
func (c *Charge) Settle() Account {
	next, s := c.account, c.settings
	switch {
	case s.BLT != nil:
		next.run = c.run()
		next.run.Clock, next.run.buffers = next.run.Clock+1, c.buffers
		// Every device is charged as the costliest one.
		added := next.run.Costliest.step(s.BLT, s.MaxParticipations)
		next = next.Plus(Cost{MuSquared: added / s.variance(), Delta: s.SelectionDelta})
		return next.counting(c.devices, func(d *device) { d.last = next.run.Clock })
	case s.MaxParticipations > 0:
		cost := s.Cost(1)
		return next.counting(c.devices, func(d *device) { d.cost = d.cost.Plus(cost) })
	default:
		return next.Plus(s.Cost(1))
	}
}

// Foresee gives the most that a device will have spent after this release and more like it,
// so many in all. Without BLT, that is for a device that counts in every one.
func (c *Charge) Foresee(releases int64) Cost {
	spent, s := c.account.Spent(), c.settings
	if s.BLT == nil {
		return spent.Plus(s.Cost(releases))
	}
	device := c.run().Costliest
	for range min(releases, maxCorrelated) {
		spent.MuSquared += device.step(s.BLT, s.MaxParticipations) / s.variance()
	}
	return spent
}
