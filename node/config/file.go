package config

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"hanse/internal/textfile"
)

const (
	maxConfigBytes = 1 << 20
	configHeading  = `# Settings of a hanse node. Restart it after a change.
# The environment wins over this file: api.listen is HANSE_API_LISTEN, and a list takes commas.

`
)

// WriteConfig writes a new config.toml. If there is one, the error is fs.ErrExist.
func (f Folder) WriteConfig(c Config) error {
	text, err := toml.Marshal(c)
	if err != nil {
		return err
	}
	return textfile.Create(f.ConfigPath(), append([]byte(configHeading), text...))
}

// Config reads config.toml, writing a new one if there is none, and lays the environment over it.
func (f Folder) Config() (Config, error) {
	if _, err := os.Stat(f.ConfigPath()); errors.Is(err, fs.ErrNotExist) {
		fresh, err := OnFreePorts("0.0.0.0")
		if err != nil {
			return Config{}, err
		}
		if err := f.WriteConfig(fresh); err != nil && !errors.Is(err, fs.ErrExist) {
			return Config{}, err
		}
	}
	text, err := textfile.Read(f.ConfigPath(), maxConfigBytes)
	if err != nil {
		return Config{}, err
	}
	// A file that leaves out the addresses gets other ports at each start.
	c := Default()
	c.API.Listen, c.P2P.Listen = "127.0.0.1:0", PeerAddresses("0.0.0.0", "0")
	if err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&c); err != nil {
		return Config{}, f.placeFault(err)
	}
	if err := fromEnvironment(reflect.ValueOf(&c).Elem(), "HANSE"); err != nil {
		return Config{}, err
	}
	if err := c.Validate(); err != nil {
		return Config{}, fmt.Errorf("%s, or a HANSE_* variable: %w", f.ConfigPath(), err)
	}
	return c, nil
}

func (f Folder) placeFault(err error) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		var faults []error
		for _, one := range unknown.Errors {
			line, _ := one.Position()
			faults = append(faults, fmt.Errorf("%s:%d: there is no setting %q", f.ConfigPath(), line, strings.Join(one.Key(), ".")))
		}
		return errors.Join(faults...)
	}
	if placed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := placed.Position()
		return fmt.Errorf("%s:%d:%d: %w", f.ConfigPath(), line, column, err)
	}
	return fmt.Errorf("%s: %w", f.ConfigPath(), err)
}

func fromEnvironment(setting reflect.Value, variable string) error {
	textual, isTextual := setting.Addr().Interface().(encoding.TextUnmarshaler)
	if !isTextual && setting.Kind() == reflect.Struct {
		var faults []error
		for field, value := range setting.Fields() {
			faults = append(faults, fromEnvironment(value, variable+"_"+strings.ToUpper(field.Tag.Get("toml"))))
		}
		return errors.Join(faults...)
	}
	text := strings.TrimSpace(os.Getenv(variable))
	if text == "" {
		return nil
	}
	var err error
	switch target := setting.Addr().Interface().(type) {
	case *string:
		*target = text
	case *[]string:
		*target = strings.Fields(strings.ReplaceAll(text, ",", " "))
	case *bool:
		*target, err = strconv.ParseBool(text)
	case *int:
		*target, err = strconv.Atoi(text)
	case *uint64:
		*target, err = strconv.ParseUint(text, 10, 64)
	case *float64:
		*target, err = strconv.ParseFloat(text, 64)
	case *[]FeeRule:
		var inline Hosting
		err = toml.NewDecoder(strings.NewReader("fees = " + text)).DisallowUnknownFields().Decode(&inline)
		*target = inline.Fees
	default:
		err = textual.UnmarshalText([]byte(text))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", variable, err)
	}
	return nil
}
