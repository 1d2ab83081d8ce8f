package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const licencesHeading = `hanse links the Go modules below. Their licences and notices are in the folders beside this file.

go-ethereum is under the GNU Lesser General Public License, version 3, and is linked unchanged. To
link hanse with another version of it, change go.mod in hanse's source and run "make build".

`

var licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|unlicense|copying|copyright|notice|patents)([-.].*)?$`)

// writeLicences copies each licence that lies between a linked package and its module's root.
func (p platform) writeLicences(to string) error {
	linked, err := p.goCommand("list", "-deps", "-f", `{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}}|{{.Dir}}|{{$.Dir}}{{end}}{{end}}`, "./cmd/hanse")
	if err != nil {
		return err
	}
	goRoot, err := p.goCommand("env", "GOROOT")
	if err != nil {
		return err
	}
	found, roots := map[string]int{}, map[string]string{}
	for line := range strings.Lines("go|" + goRoot + "|" + goRoot + "\n" + linked) {
		parts := strings.Split(strings.TrimSpace(line), "|")
		if len(parts) != 3 {
			continue
		}
		module, root := parts[0], parts[1]
		roots[module] = root
		for dir := parts[2]; len(dir) >= len(root); dir = filepath.Dir(dir) {
			copied, failed := copyLicences(dir, filepath.Join(to, module, dir[len(root):]))
			found[module], err = found[module]+copied, errors.Join(err, failed)
		}
	}
	modules := slices.Sorted(maps.Keys(found))
	for _, module := range modules {
		if found[module] == 0 {
			err = errors.Join(err, copyHeading(roots[module], filepath.Join(to, module, "NOTICE")))
		}
	}
	return errors.Join(err, os.WriteFile(filepath.Join(to, "README.txt"), []byte(licencesHeading+strings.Join(modules, "\n")+"\n"), 0o644))
}

func copyLicences(from, to string) (copied int, err error) {
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		if name := entry.Name(); !entry.IsDir() && licenceName.MatchString(name) && filepath.Ext(name) != ".go" {
			copied, err = copied+1, errors.Join(err, copyFile(filepath.Join(from, name), filepath.Join(to, name)))
		}
	}
	return copied, err
}

// copyHeading is for a module that states its licence only at the top of its source files.
func copyHeading(root, to string) error {
	sources, _ := filepath.Glob(filepath.Join(root, "*.go")) // The pattern is well formed.
	for _, source := range sources {
		content, _ := os.ReadFile(source)
		if heading, _, _ := strings.Cut(string(content), "\npackage "); strings.Contains(heading, "Copyright") {
			return writeFile(to, []byte(heading))
		}
	}
	return fmt.Errorf("%s states no licence", root)
}

func copyFile(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return writeFile(to, content)
}

func writeFile(to string, content []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), os.WriteFile(to, content, 0o644))
}
