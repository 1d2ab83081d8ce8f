package manifest

// probe reads whether a verifier may run the capability: true, false, or an input to run it with.
// Without that member, only a route that reads is safe.
func (r *reader) probe(n *node, c *Capability) {
	switch {
	case n == nil:
		c.Safe = c.Route != nil && Reads(c.Route.Method)
	case n.kind == 't' || n.kind == 'f':
		c.Safe = n.kind == 't'
	default:
		c.Safe, c.Example = true, n.raw
	}
	if !r.thorough || c.Example == nil || c.Input != nil && c.Input.prepare() != nil {
		return
	}
	if err := c.Input.Validate(c.Example); err != nil {
		r.fault(n, "is an example input, and does not fit the input schema: %v", err)
	}
}
