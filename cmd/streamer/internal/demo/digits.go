package demo

import (
	"bytes"
	"cmp"
	"compress/gzip"
	_ "embed"
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/fedstreamer/streamer/internal/format/plan"
)

// Credit names the data's authors and licence; data/README.md says more.
const Credit = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI, 1998), CC BY 4.0"

//go:embed data/digits.csv.gz
var digitsFile []byte

const (
	pixels       = 64
	classes      = 10
	trainerCount = 100
	heldOut      = 360
	// holdout is evaluation.holdout in the demo's config.
	holdout = 0.1
)

type image struct {
	pixels [pixels]float64
	label  int
}

// dataset is the digits, dealt out the same way each time.
type dataset struct {
	// shares has the images of each device that trains. None of them sees those in test.
	shares [trainerCount][]image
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
	const runs = 2 * trainerCount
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

// holding is what one device has.
type holding struct {
	id     string
	images []image
	trains bool
}

// deal names the devices. Those that the pipeline holds out share the held-out images.
func (d *dataset) deal() (holdings []holding) {
	var evaluators []string
	for i := 0; len(holdings) < trainerCount; i++ {
		if id := fmt.Sprintf("device-%03d", i); plan.IsHeldOut(id, holdout) {
			evaluators = append(evaluators, id)
		} else {
			holdings = append(holdings, holding{id: id, images: d.shares[len(holdings)], trains: true})
		}
	}
	for i, id := range evaluators {
		holdings = append(holdings, holding{id: id, images: d.test[i*heldOut/len(evaluators) : (i+1)*heldOut/len(evaluators)]})
	}
	return holdings
}
