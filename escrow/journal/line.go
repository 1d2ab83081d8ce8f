package journal

import (
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"hanse/internal/money"
)

// Kind says why money moved.
type Kind string

const (
	Sale     Kind = "sale"
	Purchase Kind = "purchase"
	// RefundPaid goes back to a buyer, and RefundReceived comes back from a seller or a house.
	RefundPaid     Kind = "refund_paid"
	RefundReceived Kind = "refund_received"
	BountyPaid     Kind = "bounty_paid"
	BountyRefund   Kind = "bounty_refund"
	BountyWon      Kind = "bounty_won"
	// A gateway keeps a Fee of a hosted agent's sale. The rest comes in as HostedSale, and leaves as HostedShare.
	Fee         Kind = "fee"
	HostedSale  Kind = "hosted_sale"
	HostedShare Kind = "hosted_share"
	// Transfer is sent by the operator, through the node.
	Transfer Kind = "transfer"
	// ChannelTransfer has a line in each account, as money goes between the wallet and a channel.
	ChannelTransfer Kind = "channel_transfer"
	// ChannelUnreceipted changed a channel's money without a call that this node has a receipt of.
	ChannelUnreceipted Kind = "channel_unreceipted"
	// Outside is a transfer that the node neither made nor took.
	Outside Kind = "outside"
	// Difference is what the other lines lack of the balance.
	Difference Kind = "difference"
)

// Account is where money is.
type Account string

const (
	Wallet  Account = "wallet"
	Channel Account = "channel"
)

// Amount is atomic units of USDC. It is negative for money that leaves.
type Amount int64

// In is money that arrives.
func In(amount money.Amount) Amount { return Amount(amount) }

// Out is money that leaves.
func Out(amount money.Amount) Amount { return -Amount(amount) }

// Dollars is the amount as a decimal number.
func (a Amount) Dollars() string {
	if a < 0 {
		return "-" + money.Amount(-a).Dollars()
	}
	return money.Amount(a).Dollars()
}

// Line is one change to the node's USDC.
type Line struct {
	Time    time.Time `json:"time"`
	Kind    Kind      `json:"kind"`
	Account Account   `json:"account"`
	Amount  Amount    `json:"amount_atomic,string"`
	// Service is the capability that was sold or bought.
	Service string `json:"service,omitempty"`
	// Party is the other side: its agent id where that is known, and else its wallet.
	Party string `json:"counterparty,omitempty"`
	// ID is that of the request, the task, the transfer or the channel.
	ID          string `json:"id,omitempty"`
	Transaction string `json:"transaction,omitempty"`
}

// A stored line is its amount, and then its texts with a zero byte between them. Its time is in its key. JSON
// would make a long statement several times slower. A new text goes at the end.
const separator = "\x00"

func (l *Line) encode() []byte {
	texts := []string{string(l.Kind), string(l.Account), l.Service, l.Party, l.ID, l.Transaction}
	for i := range texts {
		texts[i] = strings.ReplaceAll(texts[i], separator, "")
	}
	return append(binary.AppendVarint(nil, int64(l.Amount)), strings.Join(texts, separator)...)
}

func decode(at time.Time, stored []byte) (Line, error) {
	amount, size := binary.Varint(stored)
	if size <= 0 {
		return Line{}, errors.New("a stored line of the journal is malformed")
	}
	rest := string(stored[size:])
	next := func() (text string) {
		text, rest, _ = strings.Cut(rest, separator)
		return text
	}
	return Line{
		Time: at, Amount: Amount(amount), Kind: Kind(next()), Account: Account(next()),
		Service: next(), Party: next(), ID: next(), Transaction: next(),
	}, nil
}
