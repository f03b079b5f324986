package helper

import (
	"time"

	"golang.org/x/sys/unix"
)

// identify leaves out the device's number, which can change at a reboot. The time of birth
// matters because a new file often gets the inode of one just removed.
func identify(path string) (fileID, error) {
	var plain unix.Stat_t
	if err := unix.Stat(path, &plain); err != nil {
		return fileID{}, err
	}
	id := fileID{inode: int64(plain.Ino)}
	var extended unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &extended)
	if err == nil && extended.Mask&unix.STATX_BTIME != 0 {
		id.birth = time.Unix(extended.Btime.Sec, int64(extended.Btime.Nsec)).UnixNano()
	}
	return id, nil
}
