package config

import (
	"errors"
	"strings"
	"time"

	"filippo.io/age"
)

// Backup is the backups that a running node makes by itself.
type Backup struct {
	Every     Duration `toml:"every" comment:"How often the node backs itself up, such as \"24h\". \"0s\" is never."`
	Keep      int      `toml:"keep" comment:"How many of those backups to keep."`
	Dir       string   `toml:"dir" comment:"Where they go. Choose another disk. Empty is backups/ in the node's folder."`
	EncryptTo []string `toml:"encrypt_to" comment:"Public keys from age-keygen, any of which can open a backup. \"hanse backup\" uses them too."`
}

var defaultBackup = Backup{Keep: 7}

// Recipients parses EncryptTo.
func (b Backup) Recipients() ([]age.Recipient, error) {
	if len(b.EncryptTo) == 0 {
		return nil, nil
	}
	recipients, err := age.ParseRecipients(strings.NewReader(strings.Join(b.EncryptTo, "\n"))) //nolint:staticcheck // Most age keys in use are still X25519.
	if err != nil {
		// The text may be a private key, so it is not repeated.
		return nil, errors.New("each must be an age public key, which starts with age1")
	}
	return recipients, nil
}

func (b Backup) validate(check func(string, error)) {
	if b.Every.Duration != 0 {
		check("backup.every", b.Every.within(time.Second, 365*24*time.Hour))
	}
	if b.Keep < 1 {
		check("backup.keep", errors.New("must be 1 or more"))
	}
	_, err := b.Recipients()
	check("backup.encrypt_to", err)
}
