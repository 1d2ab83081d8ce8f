package main

import (
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	edge "hanse/node/api/a2a"
	"hanse/node/api/native"
	"hanse/node/config"
)

func a2aClient(t testing.TB, url string) *a2aclient.Client {
	t.Helper()
	card, err := agentcard.DefaultResolver.Resolve(t.Context(), url)
	require.NoError(t, err)
	client, err := a2aclient.NewFromCard(t.Context(), card)
	require.NoError(t, err)
	return client
}

func sendA2A(t testing.TB, client *a2aclient.Client, message *a2a.Message) (*a2a.Task, error) {
	ctx := a2aclient.AttachServiceParams(t.Context(), a2aclient.ServiceParams{a2a.SvcParamExtensions: {edge.PaymentsExtension}})
	result, err := client.SendMessage(ctx, &a2a.SendMessageRequest{Message: message})
	task, _ := result.(*a2a.Task)
	return task, err
}

func saying(text string) *a2a.Message {
	return a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(text))
}

// paymentFor signs for what a task asks.
func paymentFor(t testing.TB, net *nodetest.Net, payer *nodetest.Payer, task *a2a.Task) *a2a.Message {
	t.Helper()
	require.Equal(t, a2a.TaskStateInputRequired, task.Status.State)
	terms, err := json.Marshal(task.Status.Message.Metadata["x402.payment.required"])
	require.NoError(t, err)
	offer, err := x402.ReadChallenge(base64.StdEncoding.EncodeToString(terms), net.Chain.Terms())
	require.NoError(t, err)
	text, err := base64.StdEncoding.DecodeString(x402.PaymentHeader(net.Chain.Terms(), offer, payer.Authorize(offer)))
	require.NoError(t, err)
	var payload any
	require.NoError(t, json.Unmarshal(text, &payload))
	message := a2a.NewMessageForTask(a2a.MessageRoleUser, task, a2a.NewTextPart("Here is the payment."))
	message.Metadata = map[string]any{"x402.payment.status": "payment-submitted", "x402.payment.payload": payload}
	return message
}

func TestEveryAgentSpeaksA2AAtAnyNode(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Configure: func(_ int, settings *config.Config) {
		settings.Payments.SettleWait.Duration = time.Second
	}})
	gateway, home, service := net.Nodes[0], net.Nodes[1], nodetest.Serve(t, nodetest.Echo)
	url := gateway.URL + "/a2a/" + home.Publish(nodetest.Offer{Price: "0.10"}, service).String()
	client, payer := a2aClient(t, url), nodetest.NewPayer(t, net.Chain.Terms(), money.USD)
	send := func(t *testing.T, client *a2aclient.Client, message *a2a.Message) *a2a.Task {
		t.Helper()
		task, err := sendA2A(t, client, message)
		require.NoError(t, err)
		return task
	}
	ended := func(t *testing.T, client *a2aclient.Client, task *a2a.Task) *a2a.Task {
		nodetest.Await(t, "the task's end", func() bool {
			var err error
			task, err = client.GetTask(t.Context(), &a2a.GetTaskRequest{ID: task.ID})
			require.NoError(t, err)
			return task.Status.State.Terminal()
		})
		return task
	}

	t.Run("a task takes one payment, even while the chain stalls", func(t *testing.T) {
		asked := send(t, client, saying("hello"))
		net.Chain.Pause()
		payment := paymentFor(t, net, payer, asked)
		for _, message := range []*a2a.Message{payment, paymentFor(t, net, payer, asked)} {
			require.Equal(t, a2a.TaskStateWorking, send(t, client, message).Status.State)
		}
		_, err := client.CancelTask(t.Context(), &a2a.CancelTaskRequest{ID: asked.ID})
		require.ErrorIs(t, err, a2a.ErrTaskNotCancelable)
		net.Chain.Resume()
		done := ended(t, client, asked)
		require.Equal(t, map[string]any{"text": "hello"}, done.Artifacts[0].Parts[0].Data())
		require.Equal(t, "payment-completed", done.Status.Message.Metadata["x402.payment.status"])

		forgotten := saying("hello")
		forgotten.Metadata = payment.Metadata
		require.Equal(t, done.Metadata["request_id"], send(t, client, forgotten).Metadata["request_id"])
		require.Equal(t, money.USD-dime, payer.Holds(payer.Address))
		require.EqualValues(t, 1, service.Runs.Load())
	})

	t.Run("what the card does not offer is refused", func(t *testing.T) {
		const noPush, unsupported = -32003, -32004
		for method, code := range map[string]int{
			"GetTaskPushNotificationConfig": noPush, "ListTaskPushNotificationConfigs": noPush, "CreateTaskPushNotificationConfig": noPush,
			"DeleteTaskPushNotificationConfig": noPush, "GetExtendedAgentCard": unsupported, "ListTasks": unsupported,
			"tasks/pushNotificationConfig/get": noPush, "tasks/pushNotificationConfig/list": noPush, "tasks/pushNotificationConfig/set": noPush,
			"tasks/pushNotificationConfig/delete": noPush, "agent/getAuthenticatedExtendedCard": unsupported,
		} {
			request := map[string]any{"jsonrpc": "2.0", "id": 1, "method": method, "params": map[string]string{"id": "a", "taskId": "a"}}
			reply, err := native.Do[map[string]any](t.Context(), native.Client{URL: url}, http.MethodPost, "", request)
			require.NoError(t, err, method)
			require.Contains(t, reply, "error", method)
			require.EqualValues(t, code, reply["error"].(map[string]any)["code"], method)
		}
	})

	t.Run("what is refused costs nothing", func(t *testing.T) {
		_, err := sendA2A(t, client, a2a.NewMessage(a2a.MessageRoleUser, a2a.NewDataPart(map[string]any{"text": 1})))
		require.ErrorIs(t, err, a2a.ErrInvalidParams)
		asked := send(t, client, saying("hello"))
		unpaid := send(t, client, paymentFor(t, net, nodetest.NewPayer(t, net.Chain.Terms(), 0), asked))
		require.Equal(t, "payment-failed", unpaid.Status.Message.Metadata["x402.payment.status"])
		_, err = client.CancelTask(t.Context(), &a2a.CancelTaskRequest{ID: asked.ID})
		require.NoError(t, err)
		_, err = sendA2A(t, client, paymentFor(t, net, payer, asked))
		require.ErrorIs(t, err, a2a.ErrUnsupportedOperation)
		require.Equal(t, money.USD-dime, payer.Holds(payer.Address))
		require.Equal(t, http.StatusNotFound, nodetest.Fetch(http.MethodGet, gateway.URL+"/a2a/nobody", "").Status)
		require.Contains(t, nodetest.Fetch(http.MethodPost, url, "{").Body, "-32700")
	})

	t.Run("a file is a URL at the same node", func(t *testing.T) {
		agent := home.Publish(nodetest.Offer{Name: "printer", Price: "0.10", Output: `{}`}, nodetest.Serve(t, typed("application/pdf", "%PDF")))
		printer := a2aClient(t, gateway.URL+"/a2a/"+agent.String())
		done := ended(t, printer, send(t, printer, paymentFor(t, net, payer, send(t, printer, saying("a page")))))
		require.Equal(t, "%PDF", nodetest.Fetch(http.MethodGet, string(done.Artifacts[0].Parts[0].URL()), "").Body)
	})

	t.Run("version 0.3, with large integers whole", func(t *testing.T) {
		free := gateway.URL + "/a2a/" + home.Publish(nodetest.Offer{Name: "free"}, service).String()
		const request = `{"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message":
			{"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "data", "data": {"text": "a", "n": %d}}]}}}`
		body := fmt.Sprintf(request, 1<<53+1)
		reply := nodetest.Fetch(http.MethodPost, free, body).Body
		require.Contains(t, reply, `"state":"completed"`)
		require.Contains(t, reply, "9007199254740993")
		challenged := nodetest.Fetch(http.MethodPost, url, body)
		require.Equal(t, http.StatusPaymentRequired, challenged.Status)
		require.NotEmpty(t, challenged.Header.Get(escrow.ChallengeHeader))
	})
}
