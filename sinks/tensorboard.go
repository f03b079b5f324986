package sinks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/fedstreamer/streamer/internal/format/tfevents"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
)

// maxEventFileBytes is where a new event file starts. An event file's name
// holds the highest step before it, so a restart reads only the newest file.
const maxEventFileBytes = 32 << 20

var eventFileName = regexp.MustCompile(`^events\.out\.tfevents\.(\d{1,18})\.streamer\.(?:first|after_(-?\d+))$`)

// TensorBoard writes each release as one step in TensorBoard's event files.
type TensorBoard struct {
	*fileLock
	dir string

	highest highestKey
	// stamp is the number in the newest file's name, by which TensorBoard
	// orders files.
	stamp int64
	// path is the file to append to, or empty if the next release starts one.
	path string
	size int
	// failed says that the newest file may end in part of a record.
	failed bool
}

var _ Durable = (*TensorBoard)(nil)

// NewTensorBoard locks dir, and creates it if needed. It removes a step that a
// crash left unfinished, and leaves other programs' event files alone.
func NewTensorBoard(dir string) (*TensorBoard, error) {
	if dir == "" {
		return nil, errors.New("a TensorBoard sink needs a folder")
	}
	held, err := lock(dir, "tensorboard", dir)
	if err != nil {
		return nil, err
	}
	t := &TensorBoard{dir: dir, fileLock: held}
	if err := t.readNewest(); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Release takes an integer key, which is the step. Numbers and bools become
// scalars, and tensors of rank 1 or more histograms. Other leaves are skipped.
func (t *TensorBoard) Release(ctx context.Context, value, key any) error {
	step, err := integerKey(key)
	if err != nil {
		return err
	}
	leaves, err := flatten(ctx, value, nil)
	if err != nil {
		return err
	}
	var summary tfevents.Summary
	for _, leaf := range leaves {
		switch leaf.Value {
		case true:
			leaf.Value = 1
		case false:
			leaf.Value = 0
		}
		if tensor, ok := asTensor(leaf.Value); ok {
			summary.Add(validText(leaf.Name), tensor)
		}
	}
	at := time.Now()
	if occasion, _ := OccasionOf(ctx); !occasion.Time.IsZero() {
		at = occasion.Time
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.ready(); err != nil {
		return err
	}
	if err := t.append(at, tfevents.AppendStep(nil, at, step, summary)); err != nil {
		t.failed = true
		return fmt.Errorf("cannot write events to %s: %w", t.dir, err)
	}
	t.highest.see(step)
	return nil
}

// Highest implements Durable.
func (t *TensorBoard) Highest(context.Context) (key int64, found bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	err = t.ready()
	return t.highest.key, t.highest.found, err
}

func (t *TensorBoard) ready() error {
	if err := t.checkOpen(); err != nil || !t.failed {
		return err
	}
	return t.readNewest()
}

func (t *TensorBoard) append(at time.Time, record []byte) error {
	if _, err := os.Stat(t.path); errors.Is(err, fs.ErrNotExist) || t.size >= maxEventFileBytes {
		if err := t.startFile(); err != nil {
			return err
		}
	}
	if t.size == 0 {
		record = append(tfevents.AppendStart(nil, at), record...)
	}
	if err := atomicfile.Append(t.path, record); err != nil {
		return err
	}
	t.size += len(record)
	return nil
}

// startFile uses no temporary name, because TensorBoard would read that too.
func (t *TensorBoard) startFile() error {
	place := "first"
	if t.highest.found {
		place = fmt.Sprint("after_", t.highest.key)
	}
	stamp := max(time.Now().Unix(), t.stamp+1)
	path := filepath.Join(t.dir, fmt.Sprintf("events.out.tfevents.%010d.streamer.%s", stamp, place))
	if err := os.MkdirAll(t.dir, 0o777); err != nil {
		return err
	}
	if err := os.WriteFile(path, nil, 0o666); err != nil {
		return err
	}
	if err := atomicfile.SyncDir(t.dir); err != nil {
		return err
	}
	t.stamp, t.path, t.size = stamp, path, 0
	return nil
}

// readNewest finds the highest step, and cuts off an unfinished one.
func (t *TensorBoard) readNewest() error {
	entries, err := os.ReadDir(t.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var newest []string
	for _, entry := range entries {
		if match := eventFileName.FindStringSubmatch(entry.Name()); match != nil {
			newest = match
		}
	}
	if newest == nil {
		t.failed = false
		return nil
	}
	// The pattern leaves the stamp no room to overflow.
	t.stamp, _ = strconv.ParseInt(newest[1], 10, 64)
	if before, err := strconv.ParseInt(newest[2], 10, 64); err == nil {
		t.highest.see(before)
	}
	path := filepath.Join(t.dir, newest[0])
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	steps, whole, err := tfevents.Steps(data)
	if err != nil {
		return fmt.Errorf("%s: %w; move the file away, or release to another folder", path, err)
	}
	if whole < len(data) {
		if err := os.Truncate(path, int64(whole)); err != nil {
			return err
		}
		// A running TensorBoard may have read what was cut off.
		t.path = ""
	}
	for _, step := range steps {
		t.highest.see(step)
	}
	t.failed = false
	return nil
}
