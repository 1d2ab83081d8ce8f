package reputation

import (
	"encoding/json/v2"
	"fmt"

	"hanse/ledger"
)

func init() {
	ledger.DescribeWith(TypeReport, describeReport)
	for _, t := range []ledger.Type{TypePin, TypeCalls, TypeProbes} {
		ledger.DescribeWith(t, describeList)
	}
}

func describeReport(e ledger.Entry) []string {
	_, text := splitSigned(e.Body)
	report, _ := parseReport(e.Agent, text) // Its check has read it.
	sentences := []string{fmt.Sprintf("%s rated %s: %s.", e.Agent, report.Target, report.Result)}
	if report.Unsafe() {
		sentences = append(sentences, "It was reported unsafe.")
	}
	if report.Notes != "" {
		sentences = append(sentences, fmt.Sprintf("The notes say %.300q.", report.Notes))
	}
	return sentences
}

func describeList(e ledger.Entry) (sentences []string) {
	var statements []statement
	_, text := splitSigned(e.Body)
	_ = json.Unmarshal(text, &statements) // Its check has read it.
	for _, s := range statements {
		var sentence string
		switch {
		case e.Type == TypePin && s.Passed > 0:
			sentence = fmt.Sprintf("%s pinned %s as trusted.", e.Agent, s.Target)
		case e.Type == TypePin:
			sentence = fmt.Sprintf("%s removed its pin of %s.", e.Agent, s.Target)
		case e.Type == TypeCalls:
			sentence = fmt.Sprintf("Calls by %s to %s: %d passed (%d paid), %d failed, %d timed out.", e.Agent, s.Target, s.Passed, s.Paid, s.Failed, s.TimedOut)
		default:
			sentence = fmt.Sprintf("Probes by %s of %s: %d passed, %d failed, %d timed out.", e.Agent, s.Target, s.Passed, s.Failed, s.TimedOut)
		}
		sentences = append(sentences, sentence)
	}
	return sentences
}
