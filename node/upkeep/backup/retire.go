package backup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"hanse/internal/fault"
	"hanse/internal/textfile"
	"hanse/node/config"
)

const retiredText = `This node was moved with "hanse backup --move", and no longer runs here.
Delete this file only if that backup was never restored.
`

func retiredPath(folder config.Folder) string { return filepath.Join(string(folder), "retired") }

// Retire keeps the folder's node from starting again. undo puts the folder back as it was.
func Retire(folder config.Folder) (undo func(), err error) {
	if CheckNotRetired(folder) != nil {
		return func() {}, nil
	}
	return func() { _ = os.Remove(retiredPath(folder)) }, textfile.Write(retiredPath(folder), []byte(retiredText))
}

// CheckNotRetired fails, with the code "retired", for a folder whose node has moved.
func CheckNotRetired(folder config.Folder) error {
	if _, err := os.Stat(retiredPath(folder)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return fault.New("retired",
		"the node in %s was moved with `hanse backup --move`, and two copies must not run; if that backup was never restored, delete %s", folder, retiredPath(folder))
}
