package basedagents

import (
	"context"
	"fmt"
	"strings"
)

type badgeInput struct {
	AgentPath
	Style string `query:"style" doc:"flat (the default), flat-square or for-the-badge."`
}

// badge draws nothing that an agent wrote.
func (s *Server) badge(_ context.Context, in *badgeInput) ([]byte, error) {
	label, value, colour := "BasedAgents", "registered", "#57606a"
	switch rating := s.Registry.Rating(in.agent.ID); {
	case rating.Suspended:
		value, colour = "suspended", "#cf222e"
	case rating.Score >= 0.5:
		value, colour = fmt.Sprintf("reputation %.2f", rating.Score), "#1a7f37"
	case rating.Score > 0:
		value, colour = fmt.Sprintf("reputation %.2f", rating.Score), "#0969da"
	}
	height, radius, letter, padding, weight := 20, 3, 7, 12, "normal"
	switch in.Style {
	case "flat-square":
		radius = 0
	case "for-the-badge":
		label, value = strings.ToUpper(label), strings.ToUpper(value)
		height, radius, letter, padding, weight = 28, 0, 9, 24, "bold"
	}
	left, right := len(label)*letter+padding, len(value)*letter+padding
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" role="img" aria-label="%[3]s: %[4]s">`+
		`<clipPath id="c"><rect width="%[1]d" height="%[2]d" rx="%[5]d"/></clipPath>`+
		`<g clip-path="url(#c)"><rect width="%[1]d" height="%[2]d" fill="%[6]s"/><rect width="%[7]d" height="%[2]d" fill="#24292f"/></g>`+
		`<g fill="#fff" text-anchor="middle" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11" font-weight="%[8]s">`+
		`<text x="%[9]d" y="%[11]d">%[3]s</text><text x="%[10]d" y="%[11]d">%[4]s</text></g></svg>`,
		left+right, height, label, value, radius, colour, left, weight, left/2, left+right/2, height/2+4), nil
}
