package console

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"time"

	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/people"
)

var (
	//go:embed pages/*.html
	pageFiles embed.FS
	//go:embed static/*.js static/*.css static/*.svg
	assets embed.FS

	errNoPage = fault.New("not_found", "there is no such page")
)

// page is what a view shows. Template names a file in pages/.
type page struct {
	Template, Title string
	Data            any
	// Section is the link to mark in the menu.
	Section string
	// Live has the browser keep the page current.
	Live bool
	// Part is true for a piece that the browser puts into another page.
	Part bool

	// These say whose menu to show. Operator is nil for a stranger, and Visitor on the operator's pages.
	Operator *Console
	Visitor  *visitor
}

// Reader says whom the page is for, so that the browser can tell when their session has ended.
func (p page) Reader() string {
	switch {
	case p.Operator != nil:
		return "operator"
	case p.Visitor != nil && p.Visitor.Session != nil:
		return p.Visitor.Session.ID
	}
	return ""
}

// visitor is whoever is on a page for people. Session is nil until they sign in.
type visitor struct {
	Session *people.Session
	// Origin is the only place where passkeys work.
	Origin string
	Mails  bool
}

type view func(*http.Request) (page, error)

func plain(name, title string) view {
	return func(*http.Request) (page, error) { return page{Template: name, Title: title}, nil }
}

// templates are parsed on first use, which most commands never make.
var templates = sync.OnceValue(func() map[string]*template.Template {
	layout := template.Must(template.New("").Funcs(helpers).ParseFS(pageFiles, "pages/layout.html", "pages/parts.html"))
	parsed := map[string]*template.Template{}
	files, _ := fs.Glob(pageFiles, "pages/*.html") // The pattern is well formed.
	for _, file := range files {
		parsed[strings.TrimSuffix(file[len("pages/"):], ".html")] = template.Must(template.Must(layout.Clone()).ParseFS(pageFiles, file))
	}
	return parsed
})

func (c *Console) page(show view) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		p, err := show(r)
		c.render(w, r, p, err)
	}
}

// render writes a page whole, or the error in its place.
func (c *Console) render(w http.ResponseWriter, r *http.Request, p page, err error) {
	status := http.StatusOK
	if err != nil {
		refusal := api.Refusal(c.Log, r, err, false)
		status, p.Template, p.Title, p.Data, p.Live = refusal.Status, "problem", http.StatusText(refusal.Status), refusal, false
	}
	outermost := "layout"
	if p.Part {
		outermost = "content"
	}
	var html bytes.Buffer
	if err := templates()[p.Template].ExecuteTemplate(&html, outermost, p); err != nil {
		http.Error(w, api.Refusal(c.Log, r, err, false).Message, http.StatusInternalServerError)
		return
	}
	api.Private(w, "text/html; charset=utf-8")
	if status == http.StatusOK || status == http.StatusUnauthorized {
		w.Header().Set("Hanse-Reader", cmp.Or(p.Reader(), "nobody"))
	}
	w.WriteHeader(status)
	_, _ = api.Paced{ResponseWriter: w}.Write(html.Bytes()) // A browser that has gone cannot be told.
}

func staticFile(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, root)
	content, err := assets.ReadFile(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	// The system's own table of types can be wrong, and a browser then refuses the script.
	if strings.HasSuffix(name, ".js") {
		w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
	}
	w.Header().Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(content)))
	w.Header().Set("Cache-Control", "no-cache")
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
