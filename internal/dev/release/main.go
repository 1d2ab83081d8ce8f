// Release builds an archive of hanse for each platform, with the licences of what it links.
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

const allPlatforms = "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64"

func main() {
	out := flag.String("out", "dist", "the folder for the archives")
	platforms := flag.String("platforms", allPlatforms, "what to build for")
	licences := flag.String("licences", "", "only write this platform's licences, to this folder")
	flag.Parse()
	var err error
	if *licences != "" {
		err = platform{runtime.GOOS, runtime.GOARCH}.writeLicences(*licences)
	} else {
		err = release(*out, strings.Fields(*platforms))
	}
	if err != nil {
		log.Fatal(err)
	}
}

type platform struct{ system, processor string }

func (p platform) goCommand(args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+p.system, "GOARCH="+p.processor), os.Stderr
	output, err := cmd.Output()
	return strings.TrimSpace(string(output)), err
}

func release(out string, platforms []string) error {
	described, err := exec.Command("git", "describe", "--tags", "--always", "--dirty").Output()
	if err != nil {
		return fmt.Errorf("a release is built from a git checkout: %w", err)
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, name := range platforms {
		system, processor, _ := strings.Cut(name, "/")
		path, err := platform{system, processor}.archive(out, strings.TrimSpace(string(described)))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), filepath.Base(path))
		fmt.Println(path)
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o644)
}

// shipped goes into an archive beside the program: the manual, and the files that it links to.
var shipped = []string{
	"LICENSE", "README.md", "CHANGELOG.md", "docs", "examples", "deploy", "Dockerfile",
	"interop/a2a-client.mjs", "interop/dexl-join.mjs", "interop/x402-pay.mjs",
	"escrow/xahau/interop/agent.mjs", "escrow/xahau/interop/provider.py",
}

func (p platform) archive(out, version string) (path string, err error) {
	stage, err := os.MkdirTemp("", "hanse-release-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(stage)
	name := fmt.Sprintf("hanse-%s-%s-%s", version, p.system, p.processor)
	root := filepath.Join(stage, name)
	if _, err := p.goCommand("build", "-buildvcs=true", "-trimpath", "-ldflags=-s -w", "-o", root+"/", "./cmd/hanse"); err != nil {
		return "", err
	}
	tracked, err := exec.Command("git", append([]string{"ls-files"}, shipped...)...).Output()
	for file := range strings.Lines(string(tracked)) {
		file = strings.TrimSpace(file)
		err = errors.Join(err, copyFile(file, filepath.Join(root, file)))
	}
	if err = errors.Join(err, p.writeLicences(filepath.Join(root, "licences"))); err != nil {
		return "", err
	}
	pack, extension := packTarGz, ".tar.gz"
	if p.system == "windows" {
		pack, extension = packZip, ".zip"
	}
	file, err := os.Create(filepath.Join(out, name+extension))
	if err != nil {
		return "", err
	}
	return file.Name(), errors.Join(pack(file, os.DirFS(stage)), file.Close())
}
