package helper

import "golang.org/x/sys/unix"

func identify(path string) (fileID, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return fileID{inode: int64(stat.Ino), birth: stat.Btim.Nano()}, err
}
