package desk

import (
	"context"
	"log/slog"
	"sync"

	"hanse/escrow/toploc"
	"hanse/escrow/toploc/hub"
	"hanse/internal/keylock"
)

// Shelf loads each model once, when it is first needed. A node's worker and provider share one.
type Shelf struct {
	// Folders says where models are. One that is not named here is in the Hugging Face cache.
	Folders map[hub.Ref]string
	Log     *slog.Logger

	loading keylock.Locks[hub.Ref]
	loaded  sync.Map
}

// get downloads a model that the cache lacks. Callers pass only models that the operator has named.
func (s *Shelf) get(ctx context.Context, ref hub.Ref) (*toploc.Model, error) {
	unlock, err := s.loading.Lock(ctx, ref)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if model, ok := s.loaded.Load(ref); ok {
		return model.(*toploc.Model), nil
	}
	folder := s.Folders[ref]
	if _, err := hub.Find(ref, folder); err != nil && folder == "" {
		s.Log.Info("downloading a model", "model", ref)
		if _, err := hub.NewClient().Pull(ctx, ref, ""); err != nil {
			return nil, err
		}
	}
	model, err := toploc.Open(ctx, ref, folder)
	if err == nil {
		s.loaded.Store(ref, model)
	}
	return model, err
}
