package backup

import (
	"archive/zip"
	"bytes"
	"errors"
	"io"
	"os"

	"filippo.io/age"

	"hanse/internal/fault"
)

// ageMagic starts every file in age's binary format.
const ageMagic = "age-encryption.org/"

// encrypt returns a writer to the file, and an identity with which this process can read that one file back.
func encrypt(file io.Writer, recipients []age.Recipient) (io.WriteCloser, age.Identity, error) {
	first := &keyKeeper{Recipient: recipients[0]}
	w, err := age.Encrypt(file, append([]age.Recipient{first}, recipients[1:]...)...)
	return w, age.NewInjectedFileKeyIdentity(first.fileKey), err
}

// keyKeeper is a recipient that remembers the file's key, since the node holds nobody's private one.
type keyKeeper struct {
	age.Recipient
	fileKey []byte
}

func (k *keyKeeper) WrapWithLabels(fileKey []byte) ([]*age.Stanza, []string, error) {
	k.fileKey = bytes.Clone(fileKey)
	if labelled, ok := k.Recipient.(age.RecipientWithLabels); ok {
		return labelled.WrapWithLabels(fileKey)
	}
	stanzas, err := k.Wrap(fileKey)
	return stanzas, nil, err
}

// openArchive decrypts as it reads, so that no plain copy reaches the disk.
func openArchive(file *os.File, identities []age.Identity) (*zip.Reader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	start := make([]byte, len(ageMagic))
	_, _ = file.ReadAt(start, 0) // A shorter file is no backup of either kind.
	if string(start) != ageMagic {
		return zip.NewReader(file, info.Size())
	}
	if len(identities) == 0 {
		return nil, fault.New("encrypted_backup", "%s is encrypted; give --identity or --passphrase-file", file.Name())
	}
	plain, size, err := age.DecryptReaderAt(file, info.Size(), identities...)
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return nil, fault.New("encrypted_backup", "%s was encrypted for another key or passphrase", file.Name())
	}
	if err != nil {
		return nil, err
	}
	return zip.NewReader(plain, size)
}
