package call

import (
	"context"
	"strings"
)

// Account is who buys: a buying token's name, or empty for the operator. A token has its own budget
// and its own ids, which the operator sees as "@NAME/ID".
type Account string

const accountMark = "@"

type accountKey struct{}

// WithAccount makes all that the Buyer starts or signs under ctx the account's.
func WithAccount(ctx context.Context, account Account) context.Context {
	return context.WithValue(ctx, accountKey{}, account)
}

// AccountOf returns who buys under ctx.
func AccountOf(ctx context.Context) Account {
	account, _ := ctx.Value(accountKey{}).(Account)
	return account
}

// Prefix starts the node's name for each of the account's ids.
func (a Account) Prefix() string {
	if a == "" {
		return ""
	}
	return accountMark + string(a) + "/"
}

// Scope returns the node's name for one of the account's ids. It leaves such a name as it is.
func (a Account) Scope(id string) string { return a.Prefix() + a.Short(id) }

// Short undoes Scope.
func (a Account) Short(id string) string { return strings.TrimPrefix(id, a.Prefix()) }

// Sees reports whether the account may see the call that the node knows by id.
func (a Account) Sees(id string) bool { return strings.HasPrefix(id, a.Prefix()) }

// OwnerOf returns whose call the node knows by id.
func OwnerOf(id string) Account {
	if rest, scoped := strings.CutPrefix(id, accountMark); scoped {
		name, _, _ := strings.Cut(rest, "/")
		return Account(name)
	}
	return ""
}
