package hub

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"hanse/internal/textfile"
)

// pathSetting reads a path from the environment, expanding "~" and variables as huggingface_hub does.
func pathSetting(variable, fallback string) string {
	path := os.ExpandEnv(os.Getenv(variable))
	if rest, ok := strings.CutPrefix(filepath.ToSlash(path)+"/", "~/"); ok {
		home, _ := os.UserHomeDir()
		return filepath.Join(home, rest)
	}
	return cmp.Or(path, fallback)
}

func homeFolder() string {
	home, _ := os.UserHomeDir()
	return pathSetting("HF_HOME", filepath.Join(pathSetting("XDG_CACHE_HOME", filepath.Join(home, ".cache")), "huggingface"))
}

func cacheFolder() string {
	return pathSetting("HF_HUB_CACHE", pathSetting("HUGGINGFACE_HUB_CACHE", filepath.Join(homeFolder(), "hub")))
}

func repoName(ref Ref) string { return "models--" + strings.ReplaceAll(ref.Model, "/", "--") }

func snapshotFolder(ref Ref) string {
	return filepath.Join(cacheFolder(), repoName(ref), "snapshots", ref.Revision)
}

func switchedOn(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

// NewClient takes its settings from the variables that huggingface_hub reads.
func NewClient() *Client {
	c := &Client{
		endpoint: strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		offline:  switchedOn("HF_HUB_OFFLINE") || switchedOn("TRANSFORMERS_OFFLINE"),
		silence:  30 * time.Second,
		pause:    time.Second,
		Progress: func(File, int64) {},
	}
	if seconds, err := strconv.Atoi(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT")); err == nil && seconds > 0 {
		c.silence = time.Duration(min(seconds, 3600)) * time.Second
	}
	if !switchedOn("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		// Most users have no token file.
		saved, _ := textfile.Read(pathSetting("HF_TOKEN_PATH", filepath.Join(homeFolder(), "token")), 1<<16)
		c.token = strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), string(saved)))
	}
	return c
}
