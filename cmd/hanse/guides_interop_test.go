//go:build interop

package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/modeltest"
)

func TestInteropTheGuidesRun(t *testing.T) {
	// The pages of one journey share a folder, since the buyer's guide goes on from the seller's.
	journeys := map[string]struct{ pages, prints []string }{
		"readme":  {[]string{"README.md"}, []string{`"TEXT": "AHOY"`, `"ship": "Cog"`, "Paid 0.01 USDC"}},
		"trade":   {[]string{"docs/guides/sell.md", "docs/guides/buy.md"}, []string{"1 sale took 0.01 USDC", `"result":{"TEXT":`, modeltest.Word + modeltest.Word}},
		"work":    {[]string{"docs/guides/work.md"}, []string{"SAY AHOY", "LAND HO"}},
		"network": {[]string{"docs/guides/network.md"}, []string{`Founded the network "harbour"`}},
	}
	followed := []string{}
	for name, journey := range journeys {
		for _, page := range journey.pages {
			followed = append(followed, filepath.Join("../..", page))
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newReader(t)
			for _, page := range journey.pages {
				r.follow(page)
			}
			for _, text := range journey.prints {
				assert.Contains(t, r.printed.String(), text)
			}
		})
	}
	guides, err := filepath.Glob("../../docs/guides/*.md")
	require.NoError(t, err)
	require.Subset(t, followed, guides, "each guide needs a journey")
}

// reader types a page's commands into a shell, in a folder of its own.
type reader struct {
	t   *testing.T
	dir string
	env []string
	// standIns puts local servers in place of the reader's own service and model.
	standIns *strings.Replacer
	printed  strings.Builder
}

func newReader(t *testing.T) *reader {
	dir := t.TempDir()
	require.NoError(t, os.Symlink(program(t), filepath.Join(dir, "hanse")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".curlrc"), []byte("fail-with-body\nno-progress-meter\n"), 0o600))
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.Copy(w, r.Body)
	}))
	t.Cleanup(echo.Close)
	return &reader{
		t: t, dir: dir,
		env: []string{actAsHanse + "=1", "HOME=" + dir, "PATH=" + dir + ":" + os.Getenv("PATH")},
		standIns: strings.NewReplacer(
			"http://127.0.0.1:8000", echo.URL, "http://127.0.0.1:8080", modeltest.Start(t).URL, "smollm2-135m-instruct", "parrot-1b"),
	}
}

var codeBlock = regexp.MustCompile("(?ms)^```(\\w+) ?(\\S*)\n(.*?)^```")

// follow runs a page's shell blocks, and saves each block whose fence names a file.
// A block marked "outside" needs Base or a real network.
func (r *reader) follow(page string) {
	text, err := os.ReadFile(filepath.Join("../..", page))
	require.NoError(r.t, err)
	for _, block := range codeBlock.FindAllStringSubmatch(string(text), -1) {
		language, mark, body := block[1], block[2], block[3]
		switch {
		case mark == "outside":
		case mark != "":
			require.NoError(r.t, os.WriteFile(filepath.Join(r.dir, mark), []byte(body), 0o600))
		case language == "sh" || language == "console":
			for line := range strings.Lines(strings.ReplaceAll(body, "\\\n", "")) {
				command, prompted := strings.CutPrefix(strings.TrimSpace(line), "$ ")
				if prompted || language == "sh" {
					r.enter(r.standIns.Replace(command))
				}
			}
		}
	}
}

// lastingCommands run until they are interrupted. Each prints its text once it is ready.
var lastingCommands = map[*regexp.Regexp]string{
	regexp.MustCompile(`^hanse devnet\b`):          "The devnet is up",
	regexp.MustCompile(`^hanse --dir \S+ run\b`):   "msg=ready",
	regexp.MustCompile(`^hanse .*\btask work\b.*`): "Waiting for tasks",
}

// stepTime bounds each command, with room for a busy machine.
const stepTime = 90 * time.Second

func (r *reader) enter(command string) {
	r.t.Log("$", command)
	require.NotRegexp(r.t, `https://|--chain base`, command, "mark this block as `sh outside`")
	for pattern, ready := range lastingCommands {
		if pattern.MatchString(command) {
			r.leaveRunning(command, ready)
			return
		}
	}
	// News takes a moment to reach the next node, which a person spends typing. So a step may be tried again.
	deadline := time.Now().Add(stepTime)
	for {
		output, err := r.run(command)
		if err == nil {
			r.printed.Write(output)
			return
		}
		r.t.Logf("%v: %s", err, output)
		require.True(r.t, time.Now().Before(deadline), "this never succeeded: %s", command)
		time.Sleep(time.Second)
	}
}

func (r *reader) shell(script string) *exec.Cmd {
	cmd := exec.Command("bash", "-aeu", "-o", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = r.dir, r.env
	return cmd
}

// run keeps the variables that the command sets, for the commands after it.
func (r *reader) run(command string) ([]byte, error) {
	output, err := r.shell(command + "\nenv -0 > .environment").CombinedOutput()
	if err != nil {
		return output, err
	}
	variables, err := os.ReadFile(filepath.Join(r.dir, ".environment"))
	require.NoError(r.t, err)
	r.env = strings.FieldsFunc(string(variables), func(c rune) bool { return c == 0 })
	return output, nil
}

// leaveRunning gives a command a terminal of its own, until the test ends.
func (r *reader) leaveRunning(command, ready string) {
	terminal, err := os.CreateTemp(r.dir, "terminal")
	require.NoError(r.t, err)
	cmd := r.shell("exec " + command)
	cmd.Stdout, cmd.Stderr = terminal, terminal
	require.NoError(r.t, cmd.Start())
	r.t.Cleanup(func() {
		_ = cmd.Process.Signal(os.Interrupt)
		_ = cmd.Wait()
		_ = terminal.Close()
	})
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		shown, _ := os.ReadFile(terminal.Name())
		assert.Contains(t, string(shown), ready)
	}, stepTime, 50*time.Millisecond)
}
