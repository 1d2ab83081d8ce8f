package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	grpcv0 "github.com/a2aproject/a2a-go/v2/a2agrpc/v0"
	grpcv1 "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"hanse/internal/fault"
)

// a2aClient is one way to an agent that has answered.
type a2aClient struct {
	*a2aclient.Client
	// rounds is true of gRPC, whose data holds every number as a float64.
	rounds bool
}

// connect tries the card's interfaces in turn. A card is public, so only a request shows that an endpoint
// is there and takes the node's key. An agent that knows no request but a message is the last choice.
func (l *a2aLink) connect(ctx context.Context, card *Card) (*a2aClient, error) {
	var fallback *a2aClient
	var first error
	for _, endpoint := range card.interfaces {
		client, err := l.dial(ctx, endpoint)
		if err != nil {
			first = cmp.Or(first, err)
			continue
		}
		asking, seen := watchReplies(ctx)
		_, err = client.GetTask(asking, &a2a.GetTaskRequest{ID: a2a.NewTaskID()})
		_, refused := errors.AsType[*a2a.Error](err)
		rest := endpoint.ProtocolBinding == a2a.TransportProtocolHTTPJSON
		switch {
		case seen.status == http.StatusUnauthorized || seen.status == http.StatusForbidden:
			err = fmt.Errorf("it answered HTTP %d; give its key with --header", seen.status)
		case errors.Is(err, a2a.ErrUnauthenticated) || errors.Is(err, a2a.ErrUnauthorized):
		case err == nil || errors.Is(err, a2a.ErrTaskNotFound):
			return client, nil
		case refused && seen.status == http.StatusOK && !errors.Is(err, a2a.ErrMethodNotFound) && !errors.Is(err, a2a.ErrVersionNotSupported):
			return client, nil
		case seen.isJSON && (seen.status == http.StatusOK || (rest || refused) && rejects(seen.status) || seen.status == http.StatusBadRequest):
			fallback = cmp.Or(fallback, client)
		}
		first = cmp.Or(first, fault.WithoutURL(err))
	}
	if fallback == nil {
		return nil, fmt.Errorf("its endpoint does not answer as an A2A agent: %w", first)
	}
	return fallback, nil
}

// dial keeps to the host that the operator named. Cards often name one that only the agent itself can
// reach, and one from someone else could name any.
func (l *a2aLink) dial(ctx context.Context, endpoint a2a.AgentInterface) (*a2aClient, error) {
	web := l.forLibrary(l.url)
	options := []a2aclient.FactoryOption{
		a2aclient.WithDefaultsDisabled(), a2aclient.WithJSONRPCTransport(web), a2aclient.WithRESTTransport(web),
		a2av0.WithJSONRPCTransport(a2av0.JSONRPCTransportConfig{Client: web}), a2av0.WithRESTTransport(a2av0.RESTTransportConfig{Client: web}),
	}
	overGRPC := endpoint.ProtocolBinding == a2a.TransportProtocolGRPC
	if overGRPC {
		endpoint.URL = l.grpcTarget(endpoint.URL)
		options = append(options, grpcv1.WithGRPCTransport(l.grpcOptions()...), grpcv0.WithGRPCTransport(l.grpcOptions()...))
	} else {
		endpoint.URL = l.webTarget(endpoint)
	}
	client, err := a2aclient.NewFromEndpoints(ctx, []*a2a.AgentInterface{&endpoint}, options...)
	if err != nil {
		return nil, err
	}
	reached := &a2aClient{client, overGRPC}
	// A link has no end of its own, and calls may still hold a client that was replaced.
	runtime.AddCleanup(reached, func(client *a2aclient.Client) { _ = client.Destroy() }, client)
	return reached, nil
}

func (l *a2aLink) webTarget(endpoint a2a.AgentInterface) string {
	target, err := l.url.Parse(endpoint.URL)
	if err != nil {
		target = &url.URL{}
	}
	if target.Hostname() != l.url.Hostname() || target.Scheme != l.url.Scheme {
		target.Scheme, target.Host = l.url.Scheme, l.url.Host
	}
	target.User = l.url.User
	if endpoint.ProtocolBinding == a2a.TransportProtocolHTTPJSON {
		target.Path = strings.TrimSuffix(target.Path, "/")
	}
	return target.String()
}

// grpcTarget takes only the port from the card.
func (l *a2aLink) grpcTarget(address string) string {
	if _, rest, hasScheme := strings.Cut(address, "://"); hasScheme {
		address = rest
	}
	_, port, _ := net.SplitHostPort(strings.Trim(address, "/")) // Without one, the agent's own applies.
	return net.JoinHostPort(l.url.Hostname(), cmp.Or(port, l.url.Port(), l.url.Scheme))
}

func (l *a2aLink) grpcOptions() []grpc.DialOption {
	security := insecure.NewCredentials()
	if l.url.Scheme == "https" {
		security = credentials.NewTLS(nil)
	}
	withKeys := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		for name, values := range l.header {
			ctx = metadata.AppendToOutgoingContext(ctx, name, strings.Join(values, ", "))
		}
		return invoke(ctx, method, request, reply, conn, options...)
	}
	return []grpc.DialOption{
		grpc.WithTransportCredentials(security), grpc.WithNoProxy(), grpc.WithDisableServiceConfig(), grpc.WithUnaryInterceptor(withKeys),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxResultBytes)),
	}
}
