package config

// Outside is about the x402 sellers that are no part of the network.
type Outside struct {
	Catalogues []string `toml:"catalogues" comment:"Base URLs of x402 catalogues that find also searches. They see the words that you search for."`
}

func (o Outside) check(check func(setting string, err error)) {
	for _, address := range o.Catalogues {
		check("outside.catalogues", optionalURL(address))
	}
}
