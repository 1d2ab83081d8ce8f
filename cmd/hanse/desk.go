package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hanse/escrow/toploc"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/textfile"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/role/desk"
)

func deskCommand(c *cli) *cobra.Command {
	return group("desk", "Buy and sell model inference that is paid on proof, through a Xahau desk",
		deskFundCommand(c), deskAskCommand(c), deskDeployCommand(c),
		c.withModelDir(leaf("recheck EVIDENCE.json", "Check a desk's verdict again", c.showRecheck,
			"Find the verdict on a job in the chains, and check its proof again here.", "Exits 0 if both agree, 1 if they do not and 2 when it could not decide.")),
		leaf("address", "Print the node's Xahau address", c.showDeskAddress),
		leaf("status", "Show the node's XAH, and its deposit and terms at the desk", shows(c, http.MethodGet, "/v1/node/desk", nil, writeDeskStanding)),
		leaf("providers", "List the desk's providers, best first", showsList(c, "/v1/node/desk/providers", "providers", writeProviders)),
		leaf("jobs", "List what this node has asked", showsList(c, "/v1/node/desk/jobs", "jobs", writeDeskJobs)),
		leaf("withdraw", "Take back all of the deposit that no job holds", shows(c, http.MethodPost, "/v1/node/desk/withdraw", nil, writePayout)),
		leaf("reclaim [CREF]", "Return an expired job's money to its agent, or repeat a payout that failed", c.reclaimJobs,
			"Return an expired job's money to its agent, or repeat a payout that failed. It needs no worker.",
			"Without a CREF it does so for all of this account's jobs. A running node reclaims those of `hanse desk ask` by itself."),
		leaf("evidence CREF", "Print a job's prompt and signed proof, for `hanse desk recheck` on any node", c.showEvidence),
		leaf("top-up XAH", "Give money to the desk's fee balance, for good", c.topUpDesk),
		leaf("demo", "Pay for a real model's answer and refuse a cheat, on a local network with a stand-in ledger", c.deskDemo),
	)
}

func parseXAH(text string) (xahau.Drops, error) {
	var amount config.XAH
	err := amount.UnmarshalText([]byte(text))
	return amount.Drops, err
}

func xahFlag(amount **xahau.Drops) pflag.Value {
	return optionalFlag("XAH", amount, parseXAH, xahau.Drops.Decimal)
}

// capFlag is xahFlag for a cap, which "none" lifts.
func capFlag(amount **xahau.Drops) pflag.Value {
	return optionalFlag("XAH", amount, func(text string) (xahau.Drops, error) {
		if text == "none" {
			return hook.NoCap, nil
		}
		return parseXAH(text)
	}, xahau.Drops.Decimal)
}

// showsList is shows for a route that returns a bare list, which --json puts under a name.
func showsList[T any](c *cli, path, name string, write func(io.Writer, []T)) action {
	return func(cmd *cobra.Command, _ []string) error {
		list, err := ask[[]T](cmd.Context(), c, http.MethodGet, path, nil)
		return report(c, map[string][]T{name: list}, err, func(w io.Writer, named map[string][]T) { write(w, named[name]) })
	}
}

func (c *cli) showDeskAddress(*cobra.Command, []string) error {
	key, err := c.folder().XahauKey(config.AccountSeed)
	if err != nil {
		return err
	}
	return c.printf(map[string]any{"account": key.Account}, "%s\n", key.Account)
}

func writeDeskStanding(w io.Writer, s desk.Standing) {
	fmt.Fprintf(w, "account\t%s\ndesk\t%s\n", s.Account, s.Desk)
	if s.Problem != "" {
		fmt.Fprintf(w, "problem\t%s\n", inert(s.Problem))
		return
	}
	fmt.Fprintf(w, "wallet\t%s\nat the desk\t%s\nopen jobs\t%d\n", s.Wallet, s.Balance, s.OpenJobs)
	if s.Terms == nil {
		return
	}
	fmt.Fprintf(w, "providers\t%s\n", strings.Trim(fmt.Sprint(s.Terms.Providers), "[]"))
	if s.Terms.JobCap != hook.NoCap {
		fmt.Fprintf(w, "job cap\t%s\n", s.Terms.JobCap)
	}
	if s.Terms.DayCap != hook.NoCap {
		fmt.Fprintf(w, "day cap\t%s\n", s.Terms.DayCap)
	}
	if s.Terms.Issuer != (xahau.Account{}) {
		fmt.Fprintf(w, "issuer\t%s\n", s.Terms.Issuer)
	}
}

func writeProviders(w io.Writer, offers []desk.Offer) {
	fmt.Fprintln(w, "PROVIDER\tPRICE\tSCORE\tMODELS")
	for _, o := range offers {
		var models []string
		for _, ref := range o.Models {
			models = append(models, ref.Model)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%.200s\n", o.Provider, o.Price, scoreText(o.Score), inert(strings.Join(models, ", ")))
	}
}

func deskFundCommand(c *cli) *cobra.Command {
	var funding desk.Funding
	var providers []string
	var issuer string
	cmd := &cobra.Command{
		Use:   "fund XAH",
		Short: "Check that the desk is locked, and deposit money for jobs",
		Long:  "Check that the desk is locked, and deposit money for jobs.\nTerms that are not given stay as they are. An amount of 0 changes only the terms.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if funding.Amount, err = parseXAH(args[0]); err != nil {
				return badUsage(err)
			}
			if funding.Providers, funding.Issuer, err = parseTerms(providers, issuer); err != nil {
				return badUsage(err)
			}
			err = show(cmd.Context(), c, http.MethodPost, "/v1/node/desk/fund", funding, writeDeskStanding)
			return mayHaveCharged(err, "see `hanse desk status` before funding again")
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&providers, "provider", nil, "use only this `ADDRESS`, or up to three; \"any\" lets the node choose")
	flags.Var(capFlag(&funding.JobCap), "job-cap", "the most that the desk pays for one job, or \"none\"")
	flags.Var(capFlag(&funding.DayCap), "day-cap", "the most that the desk pays in a UTC day, or \"none\"")
	flags.StringVar(&issuer, "issuer", "", "an `ADDRESS` that may open jobs with this deposit, or \"none\"")
	return cmd
}

// parseTerms leaves nil what is not given.
func parseTerms(providers []string, issuer string) (pinned *[]xahau.Account, account *xahau.Account, err error) {
	if len(providers) > 0 {
		pinned = new([]xahau.Account)
	}
	if pinned != nil && !slices.Equal(providers, []string{"any"}) {
		*pinned, err = parseEach("--provider", providers, func(text string) (xahau.Account, error) { return xahau.ParseAddress(strings.TrimSpace(text)) })
		if err != nil {
			return nil, nil, err
		}
	}
	if issuer != "" {
		account = new(xahau.Account)
	}
	if issuer != "" && issuer != "none" {
		if *account, err = xahau.ParseAddress(issuer); err != nil {
			return nil, nil, fmt.Errorf("--issuer: %w", err)
		}
	}
	return pinned, account, nil
}

// mayHaveCharged marks an error after which the node may have gone on.
func mayHaveCharged(err error, advice string) error {
	if !fault.Is(err, native.LostNode) {
		return err
	}
	lost := *fault.From(err)
	lost.Message, lost.Charged, lost.Retryable = lost.Message+"; "+advice, true, false
	return &lost
}

func deskAskCommand(c *cli) *cobra.Command {
	var q desk.Question
	var provider string
	var deadline time.Duration
	cmd := &cobra.Command{
		Use:   "ask PROMPT",
		Short: "Have a provider run a model, and pay only if its proof holds",
		Long:  "Have a provider run a model, and pay only if its proof holds. A PROMPT of - is read from standard input.\nAnyone who sees the job on the ledger can read the prompt from the desk.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if q.Prompt, err = readPrompt(args[0], c.stdin); err != nil {
				return badUsage(err)
			}
			if err := q.Provider.UnmarshalText([]byte(provider)); err != nil {
				return badUsage(fmt.Errorf("--provider: %w", err))
			}
			if cmd.Flags().Changed("max-new-tokens") && q.NewTokens < 1 || deadline < time.Second {
				return badUsage(errors.New("--max-new-tokens and --deadline must be above zero"))
			}
			q.ID, q.Seconds = cmp.Or(q.ID, rand.Text()), int(deadline.Seconds())
			defer time.AfterFunc(20*time.Second, func() { c.note("Still waiting. The job goes on if you leave; --id %s finds it again.", q.ID) }).Stop()
			err = show(cmd.Context(), c, http.MethodPost, "/v1/node/desk/jobs", q, func(w io.Writer, k desk.Ask) {
				fmt.Fprintf(w, "%s\n\n", inertLines(*k.Output))
				if k.Payout != nil {
					writePayout(w, *k.Payout)
				}
			})
			return mayHaveCharged(err, "ask again with --id "+quoted(q.ID)+" to see how the job went")
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&q.Model, "model", "", "one of the desk's models; by default its first")
	flags.IntVar(&q.NewTokens, "max-new-tokens", 0, fmt.Sprint("the longest answer, in tokens (default ", desk.DefaultNewTokens, ")"))
	flags.Var(xahFlag(&q.MaxPrice), "max-price", fmt.Sprint("the most to pay (default ", desk.DefaultMaxPrice, ")"))
	flags.StringVar(&provider, "provider", "", "the provider's `ADDRESS`; one that is not listed is offered --max-price, or else the minimum")
	flags.DurationVar(&deadline, "deadline", desk.DefaultDeadline, "how long the money is held for the provider")
	flags.StringVar(&q.ID, "id", "", "a `KEY` under which asking again shows the same job and pays nothing more")
	return cmd
}

func readPrompt(arg string, stdin io.Reader) (string, error) {
	prompt := []byte(arg)
	if arg == "-" {
		text, err := textfile.ReadFrom(stdin, "the prompt", toploc.MaxPromptBytes)
		if err != nil {
			return "", err
		}
		prompt = bytes.TrimSuffix(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\n"))
	}
	if !utf8.Valid(prompt) || len(bytes.TrimSpace(prompt)) == 0 {
		return "", errors.New("the prompt is empty or not UTF-8")
	}
	return string(prompt), nil
}

func writePayout(w io.Writer, p hook.Payment) {
	status := p.Receipt.Status
	if p.Receipt.Reason != "none" {
		status += " (" + p.Receipt.Reason + ")"
	}
	fmt.Fprintf(w, "receipt\t%s\npaid\t%s to %s\n", status, p.Paid, p.Receipt.PaidTo)
	if p.Receipt.Cref != (xahau.Hash{}) {
		fmt.Fprintf(w, "job\t%s\n", p.Receipt.Cref)
	}
	fmt.Fprintf(w, "payout\t%s\n", p.Hash)
}

func writeDeskJobs(w io.Writer, asks []desk.Ask) {
	fmt.Fprintln(w, "ID\tASKED\tSTATUS\tPRICE\tPROMPT")
	for _, k := range asks {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%.40s\n", inert(k.ID), k.Asked.Format(time.DateTime), k.Status, k.Order.Amount, inert(k.Spec.Prompt))
	}
}

func (c *cli) reclaimJobs(cmd *cobra.Command, args []string) error {
	var job native.DeskJob
	if len(args) == 1 {
		cref, err := xahau.ParseHash(args[0])
		if err != nil {
			return badUsage(err)
		}
		job.Cref = &cref
	}
	payouts, err := ask[[]hook.Payment](cmd.Context(), c, http.MethodPost, "/v1/node/desk/reclaim", job)
	return report(c, map[string]any{"payouts": payouts}, err, func(w io.Writer, _ map[string]any) {
		if len(payouts) == 0 {
			fmt.Fprintln(w, "Nothing is due.")
		}
		for _, p := range payouts {
			writePayout(w, p)
		}
	})
}
