package helper

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
)

const (
	// storeName holds the key beside the history, so that the key cannot outlive it.
	storeName    = "helper.db"
	storeVersion = 1
	// markerPrefix and the newest round name an empty file. A backup that is copied over
	// the folder leaves that file in place.
	markerPrefix = "answered-"
	lockWait     = time.Second
)

// The bucket of single values, and its keys.
var (
	metaBucket = []byte("meta")

	versionKey = []byte("version")
	privateKey = []byte("private key")
	secretKey  = []byte("noise secret")
	inodeKey   = []byte("inode")
	birthKey   = []byte("birth")
	taskKey    = []byte("task")
	retiredKey = []byte("retired")
	accountKey = []byte("account")
)

// folder is a helper's files.
type folder struct {
	dir string
	db  *bbolt.DB
}

// fileID tells a file from its copies. A part that the system does not give is 0.
type fileID struct{ inode, birth int64 }

// Keygen makes a helper's folder, and gives the public key for the task. Call it where the
// helper will run: a copy of the folder does not work. It never replaces a key.
func Keygen(dir string) (publicKey string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	f := &folder{dir: dir}
	taken := fmt.Errorf("%s is a helper's folder already: a new key needs a new folder", dir)
	markers, err := f.markers()
	if err != nil {
		return "", err
	}
	if len(markers) > 0 {
		return "", taken
	}
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return "", err
	}
	err = f.open(os.O_RDWR | os.O_CREATE | os.O_EXCL)
	if errors.Is(err, fs.ErrExist) {
		return "", taken
	}
	if err != nil {
		return "", err
	}
	if err := errors.Join(f.create(key), f.db.Close(), atomicfile.SyncDir(dir)); err != nil {
		return "", errors.Join(err, os.Remove(f.storePath()))
	}
	return publicText(key), nil
}

func (f *folder) create(key *ecdh.PrivateKey) error {
	id, err := identify(f.storePath())
	if err != nil {
		return err
	}
	secret := make([]byte, privacy.MinSecretSize)
	rand.Read(secret)
	return f.db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{metaBucket, batchesBucket, reportsBucket, chargesBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		meta := tx.Bucket(metaBucket)
		return errors.Join(
			meta.Put(versionKey, encodeNumber(storeVersion)),
			meta.Put(privateKey, key.Bytes()),
			meta.Put(secretKey, secret),
			meta.Put(inodeKey, encodeNumber(id.inode)),
			meta.Put(birthKey, encodeNumber(id.birth)),
		)
	})
}

func openFolder(dir string) (*folder, error) {
	f := &folder{dir: dir}
	err := f.checkLength()
	if err == nil {
		err = f.open(os.O_RDWR)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s holds no helper key: make one with `streamer helper keygen`, and then a task for it", dir)
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%s is in use by another helper", dir)
	case err != nil:
		return nil, fmt.Errorf("cannot open %s: %w", f.storePath(), err)
	}
	return f, nil
}

// checkLength reads only the store's header, since reading a mapped page that is missing ends the program.
func (f *folder) checkLength() error {
	info, err := os.Stat(f.storePath())
	if err != nil || info.Size() == 0 {
		return err
	}
	db, err := bbolt.Open(f.storePath(), 0, &bbolt.Options{ReadOnly: true, Timeout: lockWait})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			return errors.New("it is cut short, so the helper needs a new key and a new task")
		}
		return nil
	})
}

func (f *folder) storePath() string { return filepath.Join(f.dir, storeName) }

func (f *folder) open(flags int) (err error) {
	f.db, err = bbolt.Open(f.storePath(), 0o600, &bbolt.Options{
		Timeout:  lockWait,
		OpenFile: func(name string, _ int, mode os.FileMode) (*os.File, error) { return os.OpenFile(name, flags, mode) },
	})
	return err
}

func (f *folder) secrets() (key *ecdh.PrivateKey, noise []byte, err error) {
	err = f.db.View(func(tx *bbolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		if meta == nil {
			return errors.New("its store holds no key: run `streamer helper keygen` with a new folder")
		}
		if version := decodeNumber(meta.Get(versionKey)); version != storeVersion {
			return fmt.Errorf("its store has version %d and this Streamer reads %d: upgrade Streamer", version, storeVersion)
		}
		noise = slices.Clone(meta.Get(secretKey))
		key, err = ecdh.X25519().NewPrivateKey(meta.Get(privateKey))
		return err
	})
	return key, noise, err
}

// pin ties the folder to a task. It always writes, which also syncs whatever a killed helper had not.
func (f *folder) pin(task masking.Digest) error {
	return f.db.Update(func(tx *bbolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		if pinned := meta.Get(taskKey); pinned != nil && !bytes.Equal(pinned, task[:]) {
			return errors.New("the folder serves another task, and a task never changes: a new one needs a new key and folder")
		}
		return meta.Put(taskKey, task[:])
	})
}

// signOfRestore says why the store may have forgotten an answer, or is empty.
func (f *folder) signOfRestore(meta *bbolt.Bucket, newest int64) (string, error) {
	id, err := identify(f.storePath())
	if err != nil {
		return "", err
	}
	differs := func(now int64, key []byte) bool {
		before := decodeNumber(meta.Get(key))
		return now != 0 && before != 0 && now != before
	}
	if differs(id.inode, inodeKey) || differs(id.birth, birthKey) {
		return "its store is a copy of the file that keygen made", nil
	}
	markers, err := f.markers()
	if marked := slices.Max(append(markers, 0)); marked > newest {
		return fmt.Sprintf("its folder has answered round %d, and its store ends at round %d", marked, newest), err
	}
	return "", err
}

func (f *folder) markers() (rounds []int64, err error) {
	entries, err := os.ReadDir(f.dir)
	for _, entry := range entries {
		digits, isMarker := strings.CutPrefix(entry.Name(), markerPrefix)
		round, err := strconv.ParseInt(digits, 10, 64)
		if isMarker && err == nil {
			rounds = append(rounds, round)
		}
	}
	return rounds, err
}

// mark follows the store's write of a round, so that a crash never leaves the marker ahead.
func (f *folder) mark(round int64) error {
	path := func(round int64) string { return filepath.Join(f.dir, markerPrefix+strconv.FormatInt(round, 10)) }
	markers, err := f.markers()
	if err != nil {
		return err
	}
	if len(markers) == 0 {
		err = os.WriteFile(path(round), nil, 0o600)
	} else {
		err = os.Rename(path(slices.Max(markers)), path(round))
	}
	if err != nil {
		return err
	}
	return atomicfile.SyncDir(f.dir)
}

// encodeNumber is big-endian, so that keys sort as rounds do.
func encodeNumber(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// decodeNumber gives 0 for an absent value.
func decodeNumber(data []byte) int64 {
	if len(data) != 8 {
		return 0
	}
	return int64(binary.BigEndian.Uint64(data))
}
