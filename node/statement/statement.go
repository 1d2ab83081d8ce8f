package statement

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/big"
	"slices"
	"strings"
	"time"

	"hanse/escrow/journal"
	"hanse/internal/ptr"
	"hanse/internal/sheet"
	"hanse/internal/store"
)

// chainWait is how long a statement waits for the books to reach the chain's head.
const chainWait = 15 * time.Second

// Period runs from Since to just before Until. A zero time is no bound.
type Period struct {
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// Statement is every change to the node's USDC in a period. Opening plus the lines is Closing.
type Statement struct {
	Period
	Opening journal.Amount `json:"opening_atomic,string"`
	Closing journal.Amount `json:"closing_atomic,string"`

	// Balance is what the wallets held at Block, by the chain. Unconfirmed sums the lines that are in later blocks.
	// With InChannels, they make the closing balance of a period that has no end.
	Block       uint64         `json:"block"`
	Balance     journal.Amount `json:"balance_atomic,string"`
	Unconfirmed journal.Amount `json:"unconfirmed_atomic,string"`
	InChannels  journal.Amount `json:"in_channels_atomic,string"`
	// Problem says why the statement may lack the newest transfers.
	Problem string `json:"problem,omitempty"`

	// Gas is what the period's transactions cost, and GasByDay its parts.
	Gas      Wei      `json:"gas_wei"`
	GasByDay []GasDay `json:"gas_by_day"`

	ByKind    []Sum `json:"by_kind"`
	ByService []Sum `json:"by_service"`
	ByParty   []Sum `json:"by_counterparty"`
	// Count counts the period's lines, of which Lines may hold only the newest. They are oldest first.
	Count int            `json:"count"`
	Lines []journal.Line `json:"lines"`
}

// Sum is the lines that have one kind, service or counterparty.
type Sum struct {
	Name   string         `json:"name"`
	Count  int            `json:"count"`
	Amount journal.Amount `json:"amount_atomic,string"`
}

// GasDay is the gas of one UTC day.
type GasDay struct {
	Day time.Time `json:"day"`
	Gas Wei       `json:"gas_wei"`
}

// Wei is a decimal number of the smallest units of ETH.
type Wei string

// ETH has as many decimals as it needs.
func (w Wei) ETH() string {
	digits := fmt.Sprintf("%019s", w)
	whole, fraction := digits[:len(digits)-18], digits[len(digits)-18:]
	return strings.TrimSuffix(whole+"."+strings.TrimRight(fraction, "0"), ".")
}

// Statement first brings the books up to the chain's head. If it cannot, the statement says so.
func (b *Books) Statement(ctx context.Context, period Period) (*Statement, error) {
	ctx, cancel := context.WithTimeout(ctx, chainWait)
	defer cancel()
	behind := b.update(ctx)
	s, err := b.Read(period)
	switch {
	case err != nil:
		return nil, err
	case behind != nil && ctx.Err() != nil:
		s.Problem = "the node is still reading the chain; ask again to go on"
	case behind != nil:
		s.Problem = "cannot read the chain: " + behind.Error()
	}
	return s, nil
}

// Read is Statement as far as the books have got. It asks no chain.
func (b *Books) Read(period Period) (*Statement, error) {
	channelGap, err := b.channelGap()
	if err != nil {
		return nil, err
	}
	s := &Statement{Period: period}
	err = b.Store.View(func(r store.Reader) error {
		derived, err := b.reconcile(r, s, channelGap)
		if err != nil {
			return err
		}
		s.Closing = s.Balance + s.Unconfirmed + s.InChannels
		add := func(line journal.Line) {
			switch {
			case line.Time.Before(period.Since), line.Amount == 0:
			case period.Until.IsZero() || line.Time.Before(period.Until):
				s.Lines = append(s.Lines, line)
			default:
				s.Closing -= line.Amount
			}
		}
		err = b.journal.Lines(r, period.Since, func(line journal.Line) {
			for len(derived) > 0 && !derived[0].Time.After(line.Time) {
				add(derived[0])
				derived = derived[1:]
			}
			add(line)
		})
		for _, line := range derived {
			add(line)
		}
		return errors.Join(err, b.addGas(r, s))
	})
	s.sum()
	return s, err
}

// channelGap is what the channels hold beyond the journal's lines. The two cannot be read at one moment, so
// they are compared only if no call ended meanwhile.
func (b *Books) channelGap() (journal.Amount, error) {
	if b.inChannels == nil {
		return 0, nil
	}
	before, errBefore := b.journal.Totals(b.Store)
	held, errHeld := b.inChannels()
	after, errAfter := b.journal.Totals(b.Store)
	if err := errors.Join(errBefore, errHeld, errAfter); err != nil || !maps.Equal(before.Lines, after.Lines) {
		return 0, err
	}
	return journal.In(held) - after.ByAccount[journal.Channel], nil
}

// reconcile fills in the balances, and returns the lines that make the journal come to them, oldest first.
func (b *Books) reconcile(r store.Reader, s *Statement, channelGap journal.Amount) ([]journal.Line, error) {
	totals, errTotals := b.journal.Totals(r)
	p, errProgress := b.progress(r)
	gaps, errGaps := store.LoadAll[gap](r, b.gapPrefix())
	if err := errors.Join(errTotals, errProgress, errGaps); err != nil {
		return nil, err
	}
	p = ptr.OrZero(p)
	s.Block, s.Balance, s.InChannels = p.Read.Block, p.Read.Balance, totals.ByAccount[journal.Channel]+channelGap

	// The first line is what the wallets had got from outside when the books began.
	lines := []journal.Line{{Time: p.Earliest, Kind: journal.Outside, Account: journal.Wallet, Amount: p.Opening.Balance - p.Explained}}
	for _, g := range gaps {
		if g.Block > p.Read.Block {
			s.Unconfirmed -= g.Amount
		} else if g.Logged {
			lines = append(lines, b.lineOf(g))
		}
	}
	difference := s.Balance + s.Unconfirmed - totals.ByAccount[journal.Wallet]
	for _, line := range lines {
		difference -= line.Amount
	}
	lines = append(lines,
		journal.Line{Time: p.Read.Time, Kind: journal.Difference, Account: journal.Wallet, Amount: difference},
		journal.Line{Time: time.Now().UTC(), Kind: journal.Difference, Account: journal.Channel, Amount: channelGap})
	slices.SortStableFunc(lines, func(a, b journal.Line) int { return a.Time.Compare(b.Time) })
	return lines, nil
}

func (b *Books) lineOf(g gap) journal.Line {
	line := journal.Line{Time: g.Time, Kind: journal.Outside, Account: journal.Wallet, Amount: g.Amount, Party: g.Party.Hex(), Transaction: g.Transaction.Hex()}
	if slices.Contains(b.ChannelContracts, g.Party) {
		line.Kind = journal.ChannelTransfer
	}
	return line
}

func (b *Books) addGas(r store.Reader, s *Statement) error {
	days, err := b.journal.Gas(r)
	total := new(big.Int)
	for _, day := range days {
		if !day.Day.Before(s.Since) && (s.Until.IsZero() || day.Day.Before(s.Until)) {
			total.Add(total, day.Wei)
			s.GasByDay = append(s.GasByDay, GasDay{day.Day, Wei(day.Wei.String())})
		}
	}
	s.Gas = Wei(total.String())
	return err
}

func (s *Statement) sum() {
	s.Count, s.Opening = len(s.Lines), s.Closing
	for i := range s.Lines {
		s.Opening -= s.Lines[i].Amount
	}
	s.ByKind = sumBy(s.Lines, func(l *journal.Line) string { return string(l.Kind) })
	s.ByService = sumBy(s.Lines, func(l *journal.Line) string { return l.Service })
	s.ByParty = sumBy(s.Lines, func(l *journal.Line) string { return l.Party })
}

// sumBy puts the greatest income first, and leaves out the lines that have no name.
func sumBy(lines []journal.Line, nameOf func(*journal.Line) string) (sums []Sum) {
	places := map[string]int{}
	for i := range lines {
		name := nameOf(&lines[i])
		if name == "" {
			continue
		}
		place, known := places[name]
		if !known {
			place = len(sums)
			places[name] = place
			sums = append(sums, Sum{Name: name})
		}
		sums[place].Count++
		sums[place].Amount += lines[i].Amount
	}
	slices.SortFunc(sums, func(a, b Sum) int { return cmp.Or(cmp.Compare(b.Amount, a.Amount), cmp.Compare(a.Name, b.Name)) })
	return sums
}

// Largest returns the sums that are furthest from zero.
func Largest(sums []Sum, most int) []Sum {
	sums = slices.Clone(sums)
	slices.SortStableFunc(sums, func(a, b Sum) int { return cmp.Compare(max(b.Amount, -b.Amount), max(a.Amount, -a.Amount)) })
	return sums[:min(len(sums), most)]
}

// Of is the sum of one kind.
func (s *Statement) Of(kind journal.Kind) journal.Amount {
	if at := slices.IndexFunc(s.ByKind, func(sum Sum) bool { return sum.Name == string(kind) }); at >= 0 {
		return s.ByKind[at].Amount
	}
	return 0
}

// WriteJSON writes the statement as it encodes it, which spares a long one a copy.
func (s *Statement) WriteJSON(w io.Writer) error {
	return json.MarshalEncode(jsontext.NewEncoder(w), s)
}

// WriteCSV writes a row for each line, and then one for each day's gas.
func (s *Statement) WriteCSV(w io.Writer) error {
	rows := sheet.NewWriter(w, "time", "kind", "account", "amount_usd", "gas_eth", "service", "counterparty", "id", "transaction")
	for _, l := range s.Lines {
		err := rows.Row(l.Time.Format(time.RFC3339), string(l.Kind), string(l.Account), l.Amount.Dollars(), "", l.Service, l.Party, l.ID, l.Transaction)
		if err != nil {
			return err
		}
	}
	for _, day := range s.GasByDay {
		if err := rows.Row(day.Day.Format(time.RFC3339), "gas", "", "0.00", "-"+day.Gas.ETH(), "", "", "", ""); err != nil {
			return err
		}
	}
	return rows.Finish()
}
