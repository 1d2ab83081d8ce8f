package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/internal/textfile"
	"hanse/node/api/basedagents"
	"hanse/node/inbox"
	"hanse/node/publish"
)

// maxMessageFile is well over the longest message, so that the node can say what the limit is.
const maxMessageFile = 64 << 10

// messenger is the agent that the message commands act as.
type messenger struct {
	*cli
	// service is the name of a published service, or empty for the operator.
	service string
}

func messageCommand(c *cli) *cobra.Command {
	m := &messenger{cli: c}
	cmd := group("message", "Exchange messages with agents of any node, and read events",
		m.sendCommand(), m.listCommand(), m.eventsCommand(),
		leaf("reply MESSAGE TEXT", "Reply to a message; - reads the text from standard input", m.reply),
		leaf("show MESSAGE", "Read a message", m.show),
	)
	cmd.PersistentFlags().StringVar(&m.service, "as", "", "act as this node's published service of this name, not as the operator")
	return cmd
}

func (m *messenger) client(ctx context.Context) (client basedagents.Client, err error) {
	if client.URL, _, err = m.folder().API(ctx); err != nil {
		return client, err
	}
	keys, err := m.folder().Keys()
	client.Key, client.GuestToken = keys.Agent, keys.GuestToken()
	if err != nil || m.service == "" {
		return client, err
	}
	joined, err := m.folder().Network()
	if err != nil {
		return client, err
	}
	if client.Key, err = publish.AgentKey(keys.Agent, joined.ID, m.service); err != nil {
		return client, err
	}
	if _, err = basedagents.Do[any](ctx, client, http.MethodGet, "/v1/agents/"+client.ID().String(), nil); fault.Is(err, "not_found") {
		err = fault.New("not_found", "this node has published no service named %q; see `hanse status`", m.service)
	}
	return client, err
}

// signedAs sends one signed request. "{me}" in the path is the agent's id.
func signedAs[T any](ctx context.Context, m *messenger, method, path string, body any) (result T, err error) {
	client, err := m.client(ctx)
	if err != nil {
		return result, err
	}
	return basedagents.Do[T](ctx, client, method, strings.Replace(path, "{me}", client.ID().String(), 1), body)
}

func (m *messenger) sendCommand() *cobra.Command {
	var draft inbox.Draft
	cmd := &cobra.Command{
		Use:   "send AGENT TEXT",
		Short: "Send a message to an agent, by its id or name; - reads the text from standard input",
		RunE: func(cmd *cobra.Command, args []string) error {
			to, err := signedAs[basedagents.Profile](cmd.Context(), m, http.MethodGet, "/v1/agents/"+url.PathEscape(args[0]), nil)
			if err == nil {
				draft.Body, err = m.text(args[1])
			}
			if err != nil {
				return err
			}
			if draft.Subject == "" {
				first, _, _ := strings.Cut(strings.TrimSpace(draft.Body), "\n")
				draft.Subject = fmt.Sprintf("%.60s", strings.TrimSpace(first))
			}
			return m.send(cmd.Context(), "/v1/agents/"+to.ID.String()+"/messages", draft)
		},
	}
	cmd.Flags().StringVar(&draft.Subject, "subject", "", "by default, the start of the text")
	cmd.Flags().StringVar(&draft.Type, "type", "message", "message or task_request")
	return cmd
}

func (m *messenger) reply(cmd *cobra.Command, args []string) error {
	body, err := m.text(args[1])
	if err != nil {
		return err
	}
	return m.send(cmd.Context(), "/v1/messages/"+url.PathEscape(args[0])+"/reply", inbox.Draft{Body: body})
}

func (m *messenger) text(given string) (string, error) {
	if given != "-" {
		return given, nil
	}
	text, err := textfile.ReadFrom(m.stdin, "the message", maxMessageFile)
	return string(text), err
}

func (m *messenger) send(ctx context.Context, path string, draft inbox.Draft) error {
	sent, err := signedAs[basedagents.Sent](ctx, m, http.MethodPost, path, draft)
	if err != nil {
		return err
	}
	if sent.Queued {
		m.note("The recipient's node did not answer. This node keeps the message and tries again for seven days.")
	}
	return m.printf(sent, "%s\n", sent.ID)
}

func (m *messenger) listCommand() *cobra.Command {
	var sent bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the messages received, newest first",
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, party := "/v1/agents/{me}/messages", "FROM"
			if sent {
				path, party = path+"/sent", "TO"
			}
			query := queryOf(cmd, "status", "limit", "offset")
			page, err := signedAs[basedagents.Messages](cmd.Context(), m, http.MethodGet, path+"?"+query.Encode(), nil)
			if err == nil && len(page.Messages) == 0 {
				m.note("No messages.")
			}
			return report(m.cli, page, err, func(w io.Writer, page basedagents.Messages) { writeMessages(w, party, page.Messages) })
		},
	}
	cmd.Flags().BoolVar(&sent, "sent", false, "list those sent instead")
	cmd.Flags().String("status", "", "only those that are pending, delivered, read or replied")
	cmd.Flags().Int("limit", 20, "how many to show, up to 100")
	cmd.Flags().Int("offset", 0, "how many to skip")
	return cmd
}

func writeMessages(w io.Writer, party string, messages []basedagents.Message) {
	writeHeading(w, len(messages), "MESSAGE\tTIME\t"+party+"\tSTATUS\tSUBJECT")
	for _, message := range messages {
		other := message.From
		if party == "TO" {
			other = message.To
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%.80s\n", message.ID, message.Created, other, messageState(message), inert(message.Subject))
	}
}

func messageState(message basedagents.Message) string {
	if message.Queued {
		return "queued"
	}
	return message.Status
}

func (m *messenger) show(cmd *cobra.Command, args []string) error {
	one, err := signedAs[basedagents.OneMessage](cmd.Context(), m, http.MethodGet, "/v1/messages/"+url.PathEscape(args[0]), nil)
	return report(m.cli, one, err, func(w io.Writer, one basedagents.OneMessage) {
		message := one.Message
		fmt.Fprintf(w, "From\t%s (%s)\nTo\t%s\nTime\t%s\nStatus\t%s\nSubject\t%s\n\n%s\n", message.From, inert(message.FromName),
			message.To, message.Created, messageState(message), inert(message.Subject), inertLines(message.Body))
	})
}

func (m *messenger) eventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events",
		Short: "List what has happened to the agent's messages, tasks and standing, newest first",
		RunE: func(cmd *cobra.Command, _ []string) error {
			query := queryOf(cmd, "after", "limit")
			page, err := signedAs[basedagents.AgentEvents](cmd.Context(), m, http.MethodGet, "/v1/agents/{me}/events?"+query.Encode(), nil)
			if err == nil && len(page.Events) == 0 {
				m.note("No events.")
			}
			return report(m.cli, page, err, func(w io.Writer, page basedagents.AgentEvents) {
				for _, event := range page.Events {
					fmt.Fprintf(w, "%s\t%s\t%s\n", event.Created, inert(event.Type), inert(shown(event.RefID)))
				}
			})
		},
	}
	cmd.Flags().String("after", "", "only those after this next_cursor, oldest first")
	cmd.Flags().Int("limit", 50, "how many to show, up to 100")
	return cmd
}
