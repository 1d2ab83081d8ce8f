package ledger

import (
	"fmt"
	"strings"
)

// Describer puts an entry that has passed its check into sentences. They give ids in full, and quote
// with %q whatever the author chose, so that they are safe on a terminal.
type Describer func(Entry) []string

var describers = map[Type]Describer{
	TypeJoin: describeChange, TypeProfile: describeChange, TypeWallet: describeChange, TypeWitness: describeChange, TypeEpochs: describeEpochs,
	TypeCheckpoint: describeCheckpoint,
}

// DescribeWith sets the words for an entry type. Call it while a package is initialised.
func DescribeWith(t Type, describe Describer) { describers[t] = describe }

// Describe says in words what an entry of a chain means.
func (r Rules) Describe(link Link) []string {
	describe := describers[link.Type]
	switch {
	case describe == nil:
		return []string{"This version of hanse cannot read this type of entry."}
	case kinds[link.Type].check(r, link.At.Node, link.Entry) != nil:
		return []string{"This entry fails its check, and counts for nothing."}
	}
	return describe(link.Entry)
}

func describeChange(e Entry) (sentences []string) {
	line, change, _ := ReadChange(e) // Its check has read it.
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	switch {
	case e.Type == TypeWitness:
		say("Saw that %s chose %s as its home.", e.Agent, line.Last().Home)
	case e.Type == TypeJoin && len(line) > 1:
		say("%s moved here from %s, under the name %.100q.", e.Agent, line[len(line)-2].Home, change.Profile.Name)
	case e.Type == TypeJoin:
		say("%s joined, under the name %.100q.", e.Agent, change.Profile.Name)
	case e.Type == TypeProfile:
		say("%s changed its profile, and is named %.100q.", e.Agent, change.Profile.Name)
	case change.Wallet == nil:
		say("%s removed its wallet.", e.Agent)
	default:
		say("%s changed its wallet.", e.Agent)
	}
	if change.Profile != nil && len(change.Profile.Capabilities) > 0 {
		say("It offers %.300q.", strings.Join(change.Profile.Capabilities, ", "))
	}
	if wallet := change.Wallet; wallet != nil {
		say("It is paid at %s on %.40q.", wallet.Address, wallet.Network)
	}
	return sentences
}

func describeEpochs(e Entry) (sentences []string) {
	heads, _ := parseEpochs(e.Body) // Its check has read it.
	for _, head := range heads {
		sentences = append(sentences, fmt.Sprintf("This node's epoch %d had reached block %d.", head.Epoch(), head.Height()))
	}
	return sentences
}
