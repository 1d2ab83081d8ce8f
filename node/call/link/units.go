package link

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"math"
	"strconv"
	"strings"
)

// UnitsHeader is the header or trailer in which a metered service says how much a call used.
const UnitsHeader = "Hanse-Units"

// Units is what the service says that the call used. Ask once Body has been read to its end.
// Without a usable report, ok is false and the ceiling applies.
func (r Reply) Units() (units uint64, ok bool) {
	if r.units == nil {
		return 0, false
	}
	return parseUnits(r.units())
}

// parseUnits rounds a fraction up.
func parseUnits(text string) (uint64, bool) {
	text = strings.TrimSpace(text)
	whole, err := strconv.ParseUint(text, 10, 63)
	if err == nil {
		return whole, true
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || !(number >= 0 && number < 1<<53) {
		return 0, false
	}
	return uint64(math.Ceil(number)), true
}

// Counted is the reply with a count that came beside the result.
func (r Reply) Counted(units string) Reply {
	r.units = func() string { return units }
	return r
}

// usageNames are the members of a usage object that add up to its count, in order of preference.
var usageNames = [][]string{
	{"units"}, {"total_tokens"}, {"tokens"}, {"input_tokens", "output_tokens"}, {"prompt_tokens", "completion_tokens"},
}

// usageUnits reads DexL's free-form usage: a number, or an object with a known count or with only one number.
func usageUnits(usage jsontext.Value) string {
	var members map[string]jsontext.Value
	if json.Unmarshal(usage, &members) != nil {
		return string(usage)
	}
	for _, names := range usageNames {
		var sum uint64
		found := false
		for _, name := range names {
			units, ok := parseUnits(string(members[name]))
			sum, found = sum+units, found || ok
		}
		if found {
			return strconv.FormatUint(sum, 10)
		}
	}
	only := ""
	for _, value := range members {
		if value.Kind() != '0' {
			continue
		}
		if only != "" {
			return ""
		}
		only = string(value)
	}
	return only
}
