package registry

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"

	"hanse/internal/lazy"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/node/registry/search"
)

const (
	skillPrefix = "registry/skill/"
	skillKept   = 24 * time.Hour
	// failureKept spares a registry that is down, and those who wait for it.
	failureKept   = 5 * time.Minute
	lookupTimeout = 5 * time.Second
	lookupsAtOnce = 8
	maxLookup     = 16 << 20
)

// Lookups are where to ask about the packages of one registry. Each is a URL with %s for the name.
type Lookups struct{ About, Downloads string }

// PublicLookups are npm's and PyPI's own.
var PublicLookups = map[string]Lookups{
	"npm":  {"https://registry.npmjs.org/%s/latest", "https://api.npmjs.org/downloads/point/last-month/%s"},
	"pypi": {"https://pypi.org/pypi/%s/json", "https://pypistats.org/api/packages/%s/recent"},
}

// Package is what a package registry said of a skill. It is zero if none was asked.
type Package struct {
	Exists      bool      `json:"exists"`
	Description string    `json:"description,omitzero"`
	Downloads   *int64    `json:"downloads,omitzero"`
	Checked     time.Time `json:"checked,omitzero"`
}

// Adoption is BasedAgents' score for a package's monthly downloads.
func (p Package) Adoption() float64 {
	if p.Downloads == nil {
		return 0
	}
	return math.Round(100*min(0.9, math.Log10(float64(max(*p.Downloads, 0))+1)/6)) / 100
}

// Skill is a skill with what is known of it.
type Skill struct {
	ledger.Skill
	Package Package
	// Agents counts those that declare it.
	Agents int
}

// Skills describes skills. Only a public skill that some agent declares is looked up, and only once a day.
func (r *Registry) Skills(ctx context.Context, asked ...ledger.Skill) ([]Skill, error) {
	index, err := r.Index(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	skills := make([]Skill, min(len(asked), ledger.MaxCapabilities))
	var asking errgroup.Group
	asking.SetLimit(lookupsAtOnce)
	for i := range skills {
		s := &skills[i]
		s.Skill = asked[i]
		declaring, count := index.Find(search.Query{Facets: []search.Facet{{Field: search.Skill, Value: s.Registry + "/" + s.Name}}, Limit: 1})
		s.Agents = count
		if where, enabled := r.Lookups[s.Registry]; enabled && count > 0 && !s.Private && !keepsPrivate(declaring[0], s.Skill) && packageName.MatchString(s.Name) {
			asking.Go(func() (err error) {
				s.Package, err = r.lookUp(ctx, where, s.Skill)
				return err
			})
		}
	}
	return skills, asking.Wait()
}

func keepsPrivate(agent *ledger.Agent, skill ledger.Skill) bool {
	for _, declared := range agent.Profile.Skills {
		if declared.Private && declared.Registry == skill.Registry && declared.Name == skill.Name {
			return true
		}
	}
	return false
}

// packageName keeps a stranger's text from steering the path.
var packageName = lazy.Regexp(`^(@\w[\w.-]{0,100}/)?\w[\w.-]{0,213}$`)

func (r *Registry) lookUp(ctx context.Context, where Lookups, skill ledger.Skill) (Package, error) {
	key := skillPrefix + skill.Registry + "/" + skill.Name
	unlock, err := r.packages.Lock(ctx, key)
	if err != nil {
		return Package{}, nil //nolint:nilerr // A slow registry leaves the skill unverified.
	}
	defer unlock()
	if cached, err := store.Load[Package](r.Store, key); !errors.Is(err, store.ErrNotFound) || ctx.Err() != nil {
		return cached, nil
	}
	found, err := r.askRegistry(ctx, where, skill.Name)
	kept := skillKept
	if err != nil {
		r.Log.Debug("cannot look a skill up", "skill", skill.Name, "error", err)
		kept = failureKept
	}
	return found, r.Store.SaveFor(key, found, kept)
}

func (r *Registry) askRegistry(ctx context.Context, where Lookups, name string) (p Package, err error) {
	// npm has the first member of each pair, and PyPI the second.
	var about struct {
		Description string `json:"description"`
		Info        struct {
			Summary string `json:"summary"`
		} `json:"info"`
	}
	var use struct {
		Downloads int64 `json:"downloads"`
		Data      struct {
			LastMonth int64 `json:"last_month"`
		} `json:"data"`
	}
	if p.Exists, err = r.getJSON(ctx, where.About, name, &about); err != nil {
		return Package{}, err
	}
	p.Checked, p.Description = r.Now().UTC(), fmt.Sprintf("%.1000s", about.Description+about.Info.Summary)
	if !p.Exists {
		return p, nil
	}
	counted, err := r.getJSON(ctx, where.Downloads, name, &use)
	if counted && err == nil {
		p.Downloads = new(use.Downloads + use.Data.LastMonth)
	}
	return p, err
}

func (r *Registry) getJSON(ctx context.Context, pattern, name string, into any) (found bool, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf(pattern, (&url.URL{Path: name}).EscapedPath()), nil)
	if err != nil {
		return false, err
	}
	response, err := r.Guard.Client(lookupTimeout).Do(request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return true, json.UnmarshalRead(io.LimitReader(response.Body, maxLookup), into)
	case http.StatusNotFound:
		return false, nil
	}
	return false, fmt.Errorf("%s answered %d", request.URL.Host, response.StatusCode)
}
