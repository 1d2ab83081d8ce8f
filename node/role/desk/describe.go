package desk

import (
	"encoding/json/v2"
	"fmt"

	"hanse/escrow/toploc"
	"hanse/escrow/xahau"
	"hanse/ledger"
)

func init() { ledger.DescribeWith(TypeVerdict, describeVerdict) }

func describeVerdict(e ledger.Entry) []string {
	var v Verdict
	_ = json.Unmarshal(e.Body, &v) // Its check has read it.
	provider := xahau.AccountOf(v.PublicKey).String()
	if v.Card != nil {
		provider = v.Card.Agent.String()
	}
	finding := "was rejected"
	if v.Decision == toploc.Match {
		finding = "matched"
	}
	return []string{fmt.Sprintf("The proof of inference by %s for the desk job %s %s.", provider, v.Cref, finding)}
}
