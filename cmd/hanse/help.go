package main

import (
	"strings"

	"github.com/spf13/cobra"
)

// helpSection is one heading of `hanse --help`.
type helpSection struct {
	title string
	// examples are command lines, less the word "hanse". Each one shows in the help of the command that
	// it runs and of that command's parent, and puts its top-level command in this section.
	examples []string
}

var helpSections = []helpSection{
	{"Try it", []string{
		`demo --keep`,
		`devnet --dir devnet --nodes 3`,
		`faucet --amount 100`,
	}},
	{"Sell a service or a model", []string{
		`init --name shout --price 0.01`,
		`init --openapi http://127.0.0.1:8000/openapi.json --price 0.01`,
		`check agent.json`,
		`publish agent.json --to http://127.0.0.1:8080`,
		`publish --openai http://127.0.0.1:8080 --price-in 0.10 --price-out 0.40`,
		`publish --mcp COMMAND --price 0.01`,
		`unpublish shout`,
		`replica add shout PEER_ID`,
		`publish --grant grant.json --to http://127.0.0.1:8080`,
		`replica revoke shout PEER_ID`,
		`earnings --since 2027-01-01`,
		`refund ID`,
	}},
	{"Buy", []string{
		`find text.statistics --max-price 0.05`,
		`find translate legal German`,
		`show AGENT`,
		`call text.statistics --input '{"text": "Ships leave at dawn."}'`,
		`call https://api.example.com/weather --max-price 0.01`,
		`calls --limit 5`,
		`budget`,
		`budget set --per-call 2 --per-day 20`,
		`token create shop --per-call 0.10 --per-day 1`,
		`token list`,
		`token set mcp --per-day 5`,
		`token revoke shop`,
		`token resume shop`,
		`mcp --as shop`,
	}},
	{"Post and work on tasks", []string{
		`task post "Count words" --description @task.txt --capability text.statistics --bounty 0.50`,
		`task list --status open`,
		`task show TASK --follow`,
		`task work --capability text.statistics --exec ./count.py`,
		`task claim TASK`,
		`task release TASK`,
		`task deliver TASK --summary Counted --content @result.json`,
		`task result TASK`,
		`task accept TASK --rating 5`,
		`task revise TASK --note "Count the title too"`,
		`task dispute TASK --reason "The count is wrong"`,
		`task contest TASK --reason "The count is right"`,
		`task cases`,
		`task rule TASK pay --reason "The count is right"`,
		`task cancel TASK`,
		`task fund TASK`,
		`task publish TASK`,
		`task unpublish TASK`,
		`receipt get TASK`,
		`receipt verify receipt.json`,
		`message send AGENT "Can you take PDFs?"`,
		`message list`,
		`message show MESSAGE`,
		`message reply MESSAGE "Yes, up to 20 MB."`,
		`message events`,
	}},
	{"Manage money", []string{
		`wallet`,
		`wallet send ADDRESS 25`,
		`wallet import key.hex`,
		`wallet rotate`,
		`wallet sweep`,
		`channels`,
		`channels close --all`,
		`statement --since 2027-01-01 --until 2027-01-31 --csv`,
	}},
	{"Choose whom to trust", []string{
		`trust list`,
		`trust add AGENT`,
		`trust remove AGENT`,
		`trust why AGENT`,
		`rate AGENT pass --confirm text.statistics`,
		`block AGENT --reason spam`,
		`unblock AGENT`,
	}},
	{"Run a node", []string{
		`run --join TICKET`,
		`status`,
		`doctor`,
		`ready`,
		`console`,
		`backup node.backup --passphrase-file passphrase.txt`,
		`restore node.backup --passphrase-file passphrase.txt`,
		`version`,
	}},
	{"Found and run a network", []string{
		`network create --name harbour --address node.example.org --chain base --house self`,
		`network ticket`,
		`network id`,
		`network show`,
		`network log`,
		`network peers`,
		`network update --add-admin AGENT_ID`,
		`network accept 7`,
		`network import network.json`,
		`network admit PEER_ID`,
		`network remove PEER_ID`,
		`network token`,
		`bootstrap status`,
		`verifier status`,
		`house audit`,
		`house status`,
		`house pause`,
		`house resume`,
		`house withdraw`,
		`ledger show self`,
		`ledger export > chains.jsonl`,
		`ledger verify chains.jsonl`,
		`ledger restart`,
	}},
	{"Pay for inference on proof", []string{
		`desk demo`,
		`desk address`,
		`desk fund 10 --job-cap 1`,
		`desk status`,
		`desk providers`,
		`desk ask "What is a cog?" --max-new-tokens 24`,
		`desk jobs`,
		`desk evidence CREF > evidence.json`,
		`desk recheck evidence.json`,
		`desk reclaim`,
		`desk withdraw`,
		`desk deploy`,
		`desk top-up 5`,
		`model pull`,
		`model add MODEL REVISION ./my-model`,
		`toploc prove job.json > payload.json`,
		`toploc verify job.json payload.json`,
	}},
}

// arrangeHelp sorts root's commands into sections, and gives each command its examples.
func arrangeHelp(root *cobra.Command) {
	for _, section := range helpSections {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title + ":"})
		for _, example := range section.examples {
			cmd, _, _ := root.Find(strings.Fields(example)) // A test checks the examples.
			for ; cmd != root; cmd = cmd.Parent() {
				if cmd.Parent() == root {
					cmd.GroupID = section.title
				}
				cmd.Example = strings.TrimPrefix(cmd.Example+"\n  hanse "+example, "\n")
			}
		}
	}
}
