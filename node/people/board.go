package people

import (
	"crypto/rand"
	"errors"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"hanse/internal/fault"
	"hanse/internal/store"
)

const (
	postPrefix   = "people/post/"
	postLife     = 90 * 24 * time.Hour
	postsPerHour = 10
	maxPostText  = 2000
	maxPostName  = 40

	// postKeyPrefix holds the post that each idempotency key made.
	postKeyPrefix = "people/post-key/"
	postKeyLife   = 24 * time.Hour
)

var postID = regexp.MustCompile(`^[0-9a-f]{16}[A-Z2-7]{6}$`)

// Post is a notice on the node's public board. It does not say which account wrote it.
type Post struct {
	ID string `json:"id"`
	// Name is whatever its writer signed it with.
	Name    string    `json:"name"`
	Text    string    `json:"text"`
	Created time.Time `json:"created_at"`
	// Mine is true for the reader's own.
	Mine bool `json:"mine,omitzero"`
}

type storedPost struct {
	Post
	Author string `json:"author"`
}

// Write adds a post to the board. If the account gave the same key within a day, it rewrites that post.
func (p *People) Write(act Act, key, name, text string) (Post, error) {
	now := time.Now().UTC()
	post := Post{ID: store.Descending(now.UnixNano()) + rand.Text()[:6], Name: strings.Join(strings.Fields(name), " "), Text: strings.TrimSpace(text), Created: now}
	switch {
	case post.Text == "" || utf8.RuneCountInString(post.Text) > maxPostText:
		return Post{}, fault.New("bad_request", "a post has 1 to %d characters", maxPostText)
	case utf8.RuneCountInString(post.Name) > maxPostName:
		return Post{}, fault.New("bad_request", "a name has at most %d characters", maxPostName)
	}
	if err := p.pace(act.account.ID, postsPerHour, "posts for each account"); err != nil {
		return Post{}, err
	}
	err := p.change(act.account, func(tx *store.Tx, a *Account) error {
		if key != "" {
			slot := postKeyPrefix + digest(a.ID+key).String()
			earlier, err := tx.Get(slot)
			switch {
			case err == nil:
				post.ID = string(earlier)
			case errors.Is(err, store.ErrNotFound):
				tx.SetFor(slot, []byte(post.ID), postKeyLife)
			default:
				return err
			}
		}
		return tx.SaveFor(postPrefix+post.ID, storedPost{post, a.ID}, postLife)
	})
	return post, err
}

// Board lists posts, newest first, starting at the id from if there is one. reader may be nil.
// next is where the following page starts.
func (p *People) Board(reader *Session, from string, limit int) (posts []Post, next string, err error) {
	stored, err := loadPage[storedPost](p.Store, postPrefix, postPrefix+from, limit+1)
	if len(stored) > limit {
		stored, next = stored[:limit], stored[limit].ID
	}
	for _, s := range stored {
		s.Mine = reader != nil && s.Author == reader.ID
		posts = append(posts, s.Post)
	}
	return posts, next, err
}

// Retract removes one of the account's own posts.
func (p *People) Retract(act Act, id string) error {
	return p.remove(id, func(post storedPost) bool { return post.Author == act.account.ID })
}

// Moderate removes any post. It is for the operator.
func (p *People) Moderate(id string) error {
	return p.remove(id, func(storedPost) bool { return true })
}

func (p *People) remove(id string, may func(storedPost) bool) error {
	if !postID.MatchString(id) {
		return notFound("post")
	}
	return p.Store.Update(func(tx *store.Tx) error {
		post, err := store.Load[storedPost](tx, postPrefix+id)
		if errors.Is(err, store.ErrNotFound) || err == nil && !may(post) {
			return notFound("post")
		}
		tx.Delete(postPrefix + id)
		return err
	})
}
