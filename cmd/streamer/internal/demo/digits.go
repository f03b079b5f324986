package demo

import (
	"bytes"
	"cmp"
	"compress/gzip"
	_ "embed"
	"encoding/csv"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/fedstreamer/streamer/schemas"
)

// Credit names the data's authors and licence; data/README.md says more.
const Credit = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI, 1998), CC BY 4.0"

//go:embed data/digits.csv.gz
var digitsFile []byte

const (
	pixels      = 64
	classes     = 10
	deviceCount = 100
	heldOut     = 360
)

type image struct {
	pixels [pixels]float64
	label  int
}

// dataset is the digits, dealt out the same way each time.
type dataset struct {
	// shares has each device's images. No device sees those in test.
	shares [deviceCount][]image
	test   []image
}

func loadDataset() (*dataset, error) {
	images, err := readImages()
	if err != nil {
		return nil, fmt.Errorf("reading the embedded digits: %w", err)
	}
	random := rand.New(rand.NewPCG(1, 1))
	random.Shuffle(len(images), func(i, j int) { images[i], images[j] = images[j], images[i] })
	data, training := &dataset{test: images[:heldOut]}, images[heldOut:]

	// Each device gets two runs of the images sorted by digit, so most see
	// only two of the ten.
	slices.SortStableFunc(training, func(a, b image) int { return cmp.Compare(a.label, b.label) })
	const runs = 2 * deviceCount
	for i, run := range random.Perm(runs) {
		data.shares[i/2] = append(data.shares[i/2], training[run*len(training)/runs:(run+1)*len(training)/runs]...)
	}
	return data, nil
}

func readImages() ([]image, error) {
	text, err := gzip.NewReader(bytes.NewReader(digitsFile))
	if err != nil {
		return nil, err
	}
	reader := csv.NewReader(text)
	reader.FieldsPerRecord = pixels + 1
	rows, err := reader.ReadAll()
	if err != nil {
		return nil, err
	}
	images := make([]image, len(rows))
	for i, row := range rows {
		for j, cell := range row {
			value, err := strconv.Atoi(cell)
			if err != nil {
				return nil, err
			}
			if j == pixels {
				images[i].label = value
			} else {
				images[i].pixels[j] = float64(value) / 16
			}
		}
	}
	return images, nil
}

// The chance of each mishap, for one device in one round.
const (
	dropOutChance = 0.10
	resendChance  = 0.03
	nanChance     = 0.02
)

// Mishaps counts what went wrong on the devices.
type Mishaps struct{ DroppedOut, Resent, SentNaN int }

// play trains every device on its own images, and gives what they send for a
// round in the order in which it leaves them. Chance is seeded by the round.
func (d *dataset) play(start *classifier, round int64, mishaps *Mishaps) []schemas.ClientUpdate {
	random := rand.New(rand.NewPCG(2, uint64(round)))
	var sent []schemas.ClientUpdate
	for _, device := range random.Perm(deviceCount) {
		fate := random.Float64()
		if fate < dropOutChance {
			mishaps.DroppedOut++
			continue
		}
		images := d.shares[device]
		loss, accuracy := start.evaluate(images)
		trained := start.trained(images, random)
		copies := 1
		fate -= dropOutChance
		switch {
		case fate < nanChance:
			trained.kernel[classes-1][pixels-1] = math.NaN()
			mishaps.SentNaN++
		case fate < nanChance+resendChance:
			copies = 2
			mishaps.Resent++
		}
		update := schemas.ClientUpdate{
			ClientID:  fmt.Sprintf("device-%03d", device),
			UpdateID:  fmt.Sprint("round-", round),
			Round:     round,
			Weight:    new(float64(len(images))),
			Variables: trained.model(),
			Metrics:   map[string]float64{"loss": loss, "accuracy": accuracy},
		}
		for range copies {
			sent = append(sent, update)
		}
	}
	return sent
}
