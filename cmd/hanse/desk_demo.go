package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"hanse/escrow/toploc"
	"hanse/escrow/toploc/hub"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/dev/devnet"
	"hanse/internal/fault"
	"hanse/internal/work"
	"hanse/node/role/desk"
)

const deskDemoPrompt = "In one sentence, what is an escrow?"

func (c *cli) deskDemo(cmd *cobra.Command, _ []string) error {
	ctx, d := cmd.Context(), newDemo(c)
	if _, err := hub.Find(hub.Default, ""); err != nil {
		d.say("The model is downloaded once, into the Hugging Face cache.")
		if execute(ctx, []string{"model", "pull"}, c.stdin, c.stdout, c.stderr) != 0 {
			return errors.New("the demo needs the model")
		}
	}
	d.say("Starting three nodes and a stand-in Xahau ledger that runs the desk's real hook.\n# node0 is the desk's worker, node1 provides %s, and node2 asks.", hub.Default.Model)
	return d.onDevnet(ctx, devnet.Options{Provider: true}, func() error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
		defer cancel()
		if err := d.honestJob(ctx); err != nil {
			return err
		}
		return d.cheatedJob(ctx)
	})
}

func (d *demo) honestJob(ctx context.Context) error {
	agent := d.net.Nodes[2]
	d.failed = awaitProvider(ctx, d.net)
	d.say("The agent finds the provider in the DHT.")
	d.run(ctx, agent, "desk", "providers")
	d.say("It checks the hook's hash and that the desk's keys are disabled, and deposits.")
	d.run(ctx, agent, "desk", "fund", "5")
	d.say("It opens a job. The provider runs the model, the worker checks the proof, and the hook pays.")
	d.run(ctx, agent, "desk", "ask", deskDemoPrompt, "--max-new-tokens", "48")
	return d.failed
}

// awaitProvider returns once the devnet's provider has loaded its model and is listed.
func awaitProvider(ctx context.Context, net *devnet.Devnet) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for work.Sleep(ctx, 100*time.Millisecond) == nil {
		if listed, _ := ask[[]desk.Offer](ctx, at(net.Nodes[len(net.Nodes)-1]), http.MethodGet, "/v1/node/desk/providers", nil); len(listed) > 0 {
			return nil
		}
	}
	return fmt.Errorf("the provider is not listed; its log ends:\n%s", net.Nodes[1].LogTail())
}

func (d *demo) cheatedJob(ctx context.Context) error {
	agent := d.net.Nodes[2]
	cheat, err := xahau.ParseSeed(d.net.Xahau.Accounts[0].Seed)
	if err != nil {
		return err
	}
	d.say("A second provider cheats: it runs the model on half of the prompt, and signs that proof.")
	cheated := make(chan error, 1)
	go func() { cheated <- cheatOnce(ctx, d.net.Xahau, cheat) }()
	if d.try(ctx, agent, "desk", "ask", deskDemoPrompt, "--max-new-tokens", "48", "--provider", cheat.String(), "--id", "cheated") {
		return errors.New("the cheat was paid")
	}
	_, err = ask[desk.Ask](ctx, at(agent), http.MethodGet, "/v1/node/desk/jobs/cheated", nil)
	if !fault.Is(err, string(toploc.BadProofs)) {
		return fmt.Errorf("the cheat's job did not end in bad_proofs: %w", err)
	}
	d.say("The cheat got nothing, and the agent takes back what it did not spend.")
	d.run(ctx, agent, "desk", "withdraw")
	return errors.Join(<-cheated, d.failed)
}

// cheatOnce takes the first job that names the key.
func cheatOnce(ctx context.Context, x *devnet.Xahau, key *xahau.Key) error {
	ledger, api := xahau.NewClient(x.WS, x.NetworkID), desk.Client(x.API)
	defer ledger.Close()
	var view desk.JobView
	err := ledger.EachLedger(ctx, func() (bool, error) {
		latest, err := ledger.Latest(ctx)
		if err != nil {
			return false, err
		}
		books, err := hook.Desk(x.Desk).Books(ctx, ledger, latest.Index)
		for cref, job := range books.Jobs {
			if job.Provider == key.Account {
				view, err = api.Job(ctx, cref)
			}
		}
		return view.HandedOff, err
	})
	if err != nil {
		return err
	}
	job := *view.Spec
	job.Prompt = job.Prompt[:len(job.Prompt)/2]
	model, err := toploc.Open(ctx, job.Ref(), "")
	if err != nil {
		return err
	}
	payload, err := model.Prove(ctx, job)
	if err != nil {
		return err
	}
	text, err := json.Marshal(payload)
	if err == nil {
		_, err = api.Submit(ctx, desk.SignProof(key, view.Job.Cref, string(text)))
	}
	return err
}
