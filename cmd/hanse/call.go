package main

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/textfile"
	"hanse/node/api/native"
	"hanse/node/call"
)

func init() { commands = append(commands, callCommand, callsCommand) }

func callCommand(c *cli) *cobra.Command {
	var order call.Order
	var input string
	cmd := &cobra.Command{
		Use:   "call CAPABILITY|AGENT --input JSON",
		Short: "Pick a seller, pay, and print the result",
		Long: "Call the best seller of a capability whose schema fits the input, or one agent by its id or name.\n" +
			"A paid call goes on if this command or the node is stopped; `hanse calls` picks it up.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			order.Target, order.ID = args[0], cmp.Or(order.ID, call.NewID())
			if order.Input, err = c.readInput(input); err != nil {
				return err
			}
			result, err := ask[call.Result](cmd.Context(), c, http.MethodPost, "/v1/node/calls", order)
			if err != nil {
				return mayHavePaid(err, order.ID)
			}
			return c.printResult(result)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&input, "input", "", "the input as `JSON`, or @FILE, or - for standard input")
	flags.StringVar(&order.Capability, "capability", "", "which of an agent's capabilities to call")
	flags.StringVar(&order.ID, "id", "", "a `KEY` for this call: the same key never pays twice, and gets the first result")
	flags.Var(dollarsFlag{&order.MaxPrice}, "max-price", "pay no more than this; the budget applies too")
	_ = cmd.MarkFlagRequired("input") // It fails only for an unknown flag.
	return cmd
}

// mayHavePaid is for a command that lost its node while money could move.
func mayHavePaid(err error, id string) error {
	if !fault.Is(err, native.LostNode) {
		return err
	}
	unknown := fault.New(http.StatusServiceUnavailable, "outcome_unknown",
		"%v\nMoney may have moved. Once the node is running, repeat the command with --id %s, which never pays twice.", err, id)
	unknown.Charged, unknown.Details = true, map[string]string{"id": id}
	return unknown
}

func (c *cli) readInput(given string) (input jsontext.Value, err error) {
	text := []byte(given)
	if path, isFile := strings.CutPrefix(given, "@"); isFile {
		text, err = textfile.Read(path, manifest.MaxInputBytes)
	} else if given == "-" {
		text, err = textfile.ReadFrom(c.stdin, "standard input", manifest.MaxInputBytes)
	}
	if err == nil {
		err = json.Unmarshal(text, &input)
	}
	if err != nil {
		return nil, fault.New(http.StatusBadRequest, "invalid_input", `--input takes JSON, such as '{"text": "hello"}': %v`, err)
	}
	return input, nil
}

// printResult puts the result alone on standard output, so that it can be piped.
func (c *cli) printResult(result call.Result) error {
	var receipt call.Receipt
	_ = json.Unmarshal(result.Receipt, &receipt) // A call that was never answered has none.
	if result.Error != nil {
		if receipt.Refund != nil {
			result.Error.Message += fmt.Sprintf("; refund of %s: %s", receipt.Amount, receipt.Refund.Status)
		}
		if result.ID != "" && result.Status != call.Pending {
			result.Error.Message += "; see `hanse calls " + result.ID + "`"
		}
		if !c.json {
			return result.Error
		}
		c.note("hanse: %v", result.Error)
		return exitError{1, writeJSON(c.stdout, result)}
	}
	if c.json {
		return writeJSON(c.stdout, result)
	}
	if receipt.Transaction != nil {
		c.note("Paid %s to %s\n  transaction %s\n  receipt     %s", receipt.Amount, result.Agent, *receipt.Transaction, receipt.RequestID)
	}
	return writeJSON(c.stdout, result.Result)
}

func callsCommand(c *cli) *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:   "calls [ID]",
		Short: "List this node's paid calls, or fetch the result of one",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				result, err := ask[call.Result](cmd.Context(), c, http.MethodGet, "/v1/node/calls/"+url.PathEscape(args[0]), nil)
				if err != nil {
					return err
				}
				return c.printResult(result)
			}
			history, err := ask[native.History](cmd.Context(), c, http.MethodGet, fmt.Sprint("/v1/node/calls?limit=", limit), nil)
			if err != nil {
				return err
			}
			return c.print(history, func(w io.Writer) {
				fmt.Fprintln(w, "ID\tTIME\tCAPABILITY\tSTATUS\tAMOUNT\tPAYMENT\tAGENT")
				for _, s := range history.Calls {
					fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", s.ID, s.Created.Format(time.RFC3339), s.Capability, s.Status, s.Amount, s.Settlement, s.Agent)
				}
			})
		},
	}
	cmd.Flags().IntVar(&limit, "limit", 20, "how many to list")
	return cmd
}
