package openai

import (
	"cmp"
	"net/http"
	"slices"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/catalog"
)

// model is OpenAI's description of one, with who sells it.
type model struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	OwnedBy string   `json:"owned_by"`
	Sellers []seller `json:"sellers"`
}

// seller has its prices in USD for a million tokens.
type seller struct {
	Agent        identity.AgentID `json:"agent_id"`
	Name         string           `json:"name"`
	Score        *float64         `json:"score"`
	Capability   string           `json:"capability"`
	Kind         string           `json:"kind"`
	Context      int64            `json:"context_length,omitzero"`
	Quantization string           `json:"quantization,omitempty"`
	PriceIn      manifest.Dollars `json:"price_in_usd"`
	PriceCached  manifest.Dollars `json:"price_cached_usd"`
	PriceOut     manifest.Dollars `json:"price_out_usd"`
}

func (s *Server) listModels(w http.ResponseWriter, r *http.Request) error {
	models, err := s.models(r, manifest.ModelList)
	if err != nil {
		return err
	}
	return write(w, map[string]any{"object": "list", "data": models})
}

func (s *Server) showModel(w http.ResponseWriter, r *http.Request) error {
	name, _ := manifest.ModelName(r.PathValue("model"))
	for _, kind := range []string{manifest.Chat, manifest.Embeddings} {
		models, err := s.models(r, manifest.ModelID(kind, name))
		if err != nil {
			return err
		}
		if at := slices.IndexFunc(models, func(m *model) bool { return m.ID == name }); at >= 0 {
			return write(w, models[at])
		}
	}
	return errNoModel(name)
}

func errNoModel(name string) error {
	return fault.New("not_found", "nobody sells the model %.100q just now; GET /v1/models lists those that are for sale", name)
}

// models lists, by name, all that the sellers of a capability have. Each one's sellers are in order of trust.
func (s *Server) models(r *http.Request, capability string) (models []*model, err error) {
	offers, err := s.Catalog.Search(r.Context(), catalog.Query{Capability: capability})
	byName := map[string]*model{}
	for _, offer := range offers {
		for _, c := range offer.Manifest.Capabilities {
			if c.Model == nil || manifest.ModelID(c.Model.Kind, c.ModelName()) != c.ID {
				continue
			}
			name, m := c.ModelName(), c.Model
			if byName[name] == nil {
				byName[name] = &model{ID: name, Object: "model", OwnedBy: "hanse"}
				models = append(models, byName[name])
			}
			byName[name].Sellers = append(byName[name].Sellers, seller{
				offer.Agent, offer.Manifest.Name, offer.Score, c.ID, m.Kind, m.Context, m.Quantization, m.PriceIn, m.PriceCached, m.PriceOut,
			})
		}
	}
	slices.SortFunc(models, func(a, b *model) int { return cmp.Compare(a.ID, b.ID) })
	return models, err
}

func write(w http.ResponseWriter, value any) error {
	body, err := api.Encode(value)
	if err == nil {
		api.Write(w, http.StatusOK, body)
	}
	return err
}
