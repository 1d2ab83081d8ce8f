package main

import (
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/role/desk"
)

func deskDeployCommand(c *cli) *cobra.Command {
	deskFunds, workerFunds := new(25*xahau.XAH), new(5*xahau.XAH)
	var given config.Xahau
	var yes bool
	cmd := &cobra.Command{
		Use:   "deploy",
		Short: "Make a desk: install the hook, name a worker and disable the desk's own keys",
		Long: "Make a desk: install the hook, name a worker and disable the desk's own keys.\n" +
			"The node's Xahau account pays. If the command is cut short, run it again.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := c.folder().Config()
			if err != nil {
				return err
			}
			where := given.Over(new(settings.Xahau.Over(nil)))
			if where.URL == "" || where.NetworkID == 0 {
				return badUsage(errors.New("name the ledger, as in --url wss://xahau-test.net --network-id 21338"))
			}
			d := desk.Deployment{
				Ledger: xahau.NewClient(where.URL, where.NetworkID), DeskFunds: *deskFunds, WorkerFunds: *workerFunds,
				MaxFee: settings.Xahau.MaxFee.Drops, Progress: func(step string) { c.note("%s", step) },
			}
			defer d.Ledger.Close()
			if d.Payer, err = c.folder().XahauKey(config.AccountSeed); err != nil {
				return err
			}
			if !yes {
				return fault.New("unconfirmed",
					"this sends %s to a new desk, where it pays for the hook and its fees and can never be taken back, and %s to its worker, from %s; add --yes to go on",
					d.DeskFunds, d.WorkerFunds, d.Payer.Account)
			}
			if err := c.deploy(cmd, &d); err != nil {
				return err
			}
			result := map[string]any{"desk": d.Desk.Account, "worker": d.Worker, "hook_hash": hook.Hash, "network_id": where.NetworkID}
			c.note("The desk is locked. Back up %s. To run its worker, add \"desk\" to roles in %s, and set these there and on each node that uses the desk:",
				c.folder().SeedPath(config.WorkerSeed), c.folder().ConfigPath())
			return c.printf(result, "[xahau]\nurl = %q\nnetwork_id = %d\ndesk = %q\ndesk_api = %q # or the public URL of desk.listen\n",
				where.URL, where.NetworkID, d.Desk.Account, "http://"+settings.Desk.Listen)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&given.URL, "url", "", "a Xahau node's WebSocket; by default xahau.url")
	flags.IntVar(&given.NetworkID, "network-id", 0, "21337 for Xahau, 21338 for its testnet; by default xahau.network_id")
	flags.Var(xahFlag(&deskFunds), "desk-funds", "what the desk gets for the hook, its reserve and its fees")
	flags.Var(xahFlag(&workerFunds), "worker-funds", "what the worker gets for its reserve and its fees")
	flags.BoolVar(&yes, "yes", false, "spend the money")
	return cmd
}

// deploy keeps the desk's key and its progress on disk until the key is disabled.
func (c *cli) deploy(cmd *cobra.Command, d *desk.Deployment) (err error) {
	worker, err := c.folder().XahauKey(config.WorkerSeed)
	if err != nil {
		return err
	}
	if d.Desk, err = c.folder().XahauKey(config.DeskSeed); err != nil {
		return err
	}
	progress := filepath.Join(c.dir, "deploying")
	if d.Store, err = store.Open(progress, slog.New(slog.DiscardHandler)); err != nil {
		return err
	}
	d.Worker = worker.Account
	if err := errors.Join(d.Run(cmd.Context()), d.Store.Close()); err != nil {
		return err
	}
	return errors.Join(os.Remove(c.folder().SeedPath(config.DeskSeed)), os.RemoveAll(progress))
}

func (c *cli) topUpDesk(cmd *cobra.Command, args []string) error {
	amount, err := parseXAH(args[0])
	if err != nil {
		return badUsage(err)
	}
	reply, err := ask[native.DeskTopUp](cmd.Context(), c, http.MethodPost, "/v1/node/desk/top-up", native.DeskTopUp{Amount: amount})
	if err != nil {
		return mayHaveCharged(err, "see the desk's /health before giving again")
	}
	return c.printf(map[string]any{"fee_balance_atomic": reply.Amount}, "The fee balance is %s.\n", reply.Amount)
}
