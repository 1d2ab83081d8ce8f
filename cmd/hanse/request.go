package main

import (
	"context"

	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/config"
)

func (c *cli) folder() config.Folder { return config.Folder(c.dir) }

// ask sends one request to the node that runs in the folder.
func ask[T any](ctx context.Context, c *cli, method, path string, body any) (result T, err error) {
	client, err := native.Connect(ctx, c.folder())
	if err != nil {
		return result, err
	}
	return native.Do[T](ctx, client, method, path, body)
}

// dollarsFlag is an amount that stays nil unless it is given.
type dollarsFlag struct{ amount **money.Amount }

func (f dollarsFlag) Type() string { return "USD" }

func (f dollarsFlag) String() string {
	if *f.amount == nil {
		return ""
	}
	return (*f.amount).Dollars()
}

func (f dollarsFlag) Set(text string) error {
	var dollars config.Dollars
	err := dollars.UnmarshalText([]byte(text))
	*f.amount = &dollars.Amount
	return err
}
