package config

import (
	"fmt"
	"regexp"
)

var originForm = regexp.MustCompile(`^(?i)(\*|https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:([0-9]+|\*))?/?)$`)

func checkOrigins(origins []string) error {
	for _, origin := range origins {
		if !originForm.MatchString(origin) {
			return fmt.Errorf("%q is not an origin such as https://shop.example, http://localhost:* or *", origin)
		}
	}
	return nil
}
