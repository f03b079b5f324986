// Private trains on Fashion-MNIST with DP-FTRL and with independent noise, at
// the same ε and δ, and compares their accuracy. README.md has the method.
//
//	go run ./examples/private
package main

import (
	"flag"
	"log"
	"os"
)

const (
	devices = 2000
	// heldOut is how many of the training images are kept for tuning.
	heldOut = 10_000
)

func main() {
	dataDir := flag.String("data", "/usr/share/datasets/fashion-mnist", "the `folder` of Fashion-MNIST's four .gz files")
	configFile := flag.String("config", "examples/private/streamer.yaml", "the pipeline's config `file`")
	flag.Parse()
	log.SetFlags(0)

	training, err := readExamples(*dataDir, "train")
	if err != nil {
		log.Fatalf("%v; install Debian's dataset-fashion-mnist, or give -data", err)
	}
	test, err := readExamples(*dataDir, "t10k")
	if err != nil {
		log.Fatal(err)
	}
	dealt := len(training) - heldOut
	if dealt < devices {
		log.Fatalf("%d training images are too few to hold out %d and give one to each of %d devices", len(training), heldOut, devices)
	}
	comparison := experiment{
		fleet:       fleet{configFile: *configFile, devices: devices, examples: training[:dealt]},
		validation:  training[dealt:],
		test:        test,
		rates:       []float64{5, 10, 20, 40, 80, 160, 320, 640},
		tuningSeeds: []uint64{1, 2, 3},
		finalSeeds:  []uint64{4, 5, 6},
		progress:    os.Stdout,
	}
	outcomes, err := comparison.compare()
	if err != nil {
		log.Fatal(err)
	}
	printAccuracies(os.Stdout, outcomes)
	printLosses(os.Stdout, outcomes)
}
