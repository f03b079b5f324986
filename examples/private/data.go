package main

import (
	"compress/gzip"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
)

const (
	side       = 28
	pooledSide = side / 2
	// The sizes of the headers of the IDX files.
	imagesHeader = 16
	labelsHeader = 8
)

type example struct {
	features [features]float32
	label    int
}

// readExamples reads the part "train" or "t10k".
func readExamples(dir, part string) ([]example, error) {
	images, err := unzip(filepath.Join(dir, part+"-images-idx3-ubyte.gz"))
	if err != nil {
		return nil, err
	}
	labels, err := unzip(filepath.Join(dir, part+"-labels-idx1-ubyte.gz"))
	if err != nil {
		return nil, err
	}
	count := len(labels) - labelsHeader
	if count < 1 || len(images) != imagesHeader+count*side*side {
		return nil, fmt.Errorf("%s: the files of %s do not hold one %d × %d image for each label", dir, part, side, side)
	}
	examples := make([]example, count)
	for i, label := range labels[labelsHeader:] {
		if label >= classes {
			return nil, fmt.Errorf("%s: image %d of %s has the label %d, of only %d classes", dir, i, part, label, classes)
		}
		examples[i] = example{featuresOf(images[imagesHeader+i*side*side:][:side*side]), int(label)}
	}
	return examples, nil
}

func unzip(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	reader, err := gzip.NewReader(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return io.ReadAll(reader)
}

// featuresOf pools an image 2 × 2, centres it and scales it to length 1. It uses no statistic
// of other images, which would cost privacy.
func featuresOf(image []byte) (x [features]float32) {
	pooled := x[:pooledSide*pooledSide]
	var mean, squares float32
	for i, pixel := range image {
		row, column := i/side/2, i%side/2
		pooled[row*pooledSide+column] += float32(pixel)
		mean += float32(pixel) / float32(len(pooled))
	}
	for i := range pooled {
		pooled[i] -= mean
		squares += pooled[i] * pooled[i]
	}
	length := max(float32(math.Sqrt(float64(squares))), 1)
	for i := range pooled {
		pooled[i] /= length
	}
	x[features-1] = biasFeature
	return x
}
