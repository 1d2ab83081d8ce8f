package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/internal/textfile"
	"hanse/ledger/identity"
	"hanse/node/api/basedagents"
	"hanse/node/call"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// maxReceiptBytes holds the largest result of a call, twice.
const maxReceiptBytes = 2 * wire.MaxMessageBytes

func receiptCommand(c *cli) *cobra.Command {
	return group("receipt", "Fetch a task's receipt, or check any receipt offline", receiptVerifyCommand(c), &cobra.Command{
		Use:   "get TASK|RECEIPT",
		Short: "Print a delivery's public receipt, as JSON; `hanse task result --json` has the content too",
		RunE: func(cmd *cobra.Command, args []string) error {
			taskID, wanted := args[0], ""
			if id, err := task.ParseReceiptID(taskID); err == nil {
				taskID, wanted = id.String(), taskID
			}
			path, err := taskPath("/v1/tasks/", taskID)
			if err != nil {
				return err
			}
			all, err := ask[basedagents.ReceiptList](cmd.Context(), c, http.MethodGet, path+"/receipts", nil)
			if err != nil {
				return err
			}
			for _, receipt := range all.Receipts {
				if wanted == "" || wanted == receipt.ReceiptID {
					return writeJSON(c.stdout, basedagents.LatestReceipt{OK: true, Receipt: receipt})
				}
			}
			return fault.New("not_found", "the task has no such delivery")
		},
	})
}

// verified is what the receipts in one file prove.
type verified struct {
	Valid      bool           `json:"valid"`
	Deliveries []task.Checked `json:"deliveries,omitempty"`
	Call       *call.Receipt  `json:"call,omitzero"`
}

func receiptVerifyCommand(c *cli) *cobra.Command {
	var network string
	cmd := &cobra.Command{
		Use:   "verify FILE",
		Short: "Check a receipt's signatures and hashes, with no node and no network",
		Long: "Check a task's or a call's receipt. FILE, or - for standard input, holds the receipt or any reply that carries it.\n" +
			"It exits 0 only if all holds. A call's receipt does not name its network, so it needs --network or a node's folder.",
		RunE: func(_ *cobra.Command, args []string) (err error) {
			var text []byte
			if args[0] == "-" {
				text, err = textfile.ReadFrom(c.stdin, "standard input", maxReceiptBytes)
			} else {
				text, err = textfile.Read(args[0], maxReceiptBytes)
			}
			if err != nil {
				return err
			}
			var result verified
			if err = c.verifyReceipts(text, network, &result, 0); err != nil {
				return fault.New("invalid_receipt", "the receipt is not valid: %v", err)
			}
			result.Valid = result.Deliveries != nil || result.Call != nil
			if !result.Valid {
				return fault.New("invalid_receipt", "%s holds no receipt", args[0])
			}
			return c.print(result, result.write)
		},
	}
	cmd.Flags().StringVar(&network, "network", "", "the `ID` of the network that the receipt must be from")
	return cmd
}

// verifyReceipts looks for receipts in the members where replies put them.
func (c *cli) verifyReceipts(text jsontext.Value, network string, result *verified, depth int) error {
	const deepest = 3
	var members map[string]jsontext.Value
	var list []jsontext.Value
	switch kind := text.Kind(); {
	case depth > deepest, kind == 'n':
		return nil
	case kind == '[':
		if err := json.Unmarshal(text, &list); err != nil {
			return err
		}
	case json.Unmarshal(text, &members) != nil:
		return errors.New("it is not a JSON object with each member once")
	case members["receipt_id"] != nil:
		return result.addDelivery(text, network)
	case members["receipt_version"] != nil:
		return result.addCall(c, text, network)
	}
	for _, name := range []string{"receipt", "receipts", "delivery_receipt", "delivery"} {
		if members[name] != nil {
			list = append(list, members[name])
		}
	}
	for _, inner := range list {
		if err := c.verifyReceipts(inner, network, result, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (v *verified) addDelivery(text []byte, network string) error {
	var receipt task.Receipt
	if err := json.Unmarshal(text, &receipt); err != nil {
		return err
	}
	checked, err := receipt.Verify()
	if err == nil && network != "" && !strings.EqualFold(network, checked.Network.String()) {
		err = fmt.Errorf("it is from the network %s", checked.Network)
	}
	v.Deliveries = append(v.Deliveries, checked)
	return err
}

func (v *verified) addCall(c *cli, text []byte, network string) error {
	var id identity.NetworkID
	if network != "" {
		if err := id.UnmarshalText([]byte(network)); err != nil {
			return fmt.Errorf("--network: %w", err)
		}
	} else if own, err := c.folder().Network(); err == nil {
		id = own.ID
	} else {
		return errors.New("a call's receipt needs --network, or the --dir of a node on its network")
	}
	receipt, err := call.VerifyReceipt(text, id)
	v.Call = &receipt
	return err
}

func (v *verified) write(w io.Writer) {
	for _, d := range v.Deliveries {
		content := "not in this receipt; only its hash is"
		if d.Content {
			content = "is what the deliverer signed"
		}
		fmt.Fprintf(w, "Valid\t%s\nTask\t%s\nSigned by\t%s, the deliverer\n\t%s, the host\nDelivered\t%s\nNetwork\t%s\nContent\t%s\n",
			d.ReceiptID, d.TaskID, d.Agent, d.Host, d.Completed, d.Network, content)
	}
	if r := v.Call; r != nil {
		fmt.Fprintf(w, "Valid\t%s\nSigned by\t%s, the seller's home\nSeller\t%s\nStatus\t%s\nAmount\t%s\n", r.RequestID, r.Node, r.Payee, inert(string(r.Status)), r.Amount)
	}
}
