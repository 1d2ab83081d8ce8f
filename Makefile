export GOTOOLCHAIN = go1.27.3
export CGO_ENABLED = 0
# Property tests draw the same cases each time. Zero draws new ones.
export RAPID_SEED ?= 1

.PHONY: netns soak release build demo demo-desk test race lint interop bench

build:
	go build -o bin/ ./cmd/hanse

demo: build
	bin/hanse demo

demo-desk: build
	bin/hanse desk demo

# Most tests of whole nodes spend their time waiting, so more of them run at once than there are cores.
test:
	go test -vet=off -parallel 4 ./...

# The race detector needs a C compiler.
RACE = ./...

race:
	CGO_ENABLED=1 go test -vet=off -race -short $(RACE)

lint:
	go vet -tags interop,netns,soak ./...
	golangci-lint run

# Outside clients against real nodes. .ci/run installs them.
interop:
	HANSE_TEST_RELEASE=$$(.ci/release) go test -vet=off -tags interop -count 1 -run '^TestInterop' ./cmd/... ./node/... ./escrow/x402

# These two take minutes of real time. The first needs root, ip, nsenter and nft.
netns:
	go test -tags netns -count 1 -v -parallel 4 -timeout 15m -run '^TestNetns' ./cmd/hanse

SOAK ?= 20m
BLOCK_TIME ?= 2s
soak:
	go test -count 1 -timeout 0 ./node/trust/history -seeds 20
	go test -tags soak -count 1 -v -timeout 0 -run '^TestSoak' ./cmd/hanse ./escrow/channel -soak $(SOAK) -soak-block-time $(BLOCK_TIME)

release:
	go run ./internal/dev/release

BENCH = go test -run '^$$' -timeout 1h -bench

bench:
	$(BENCH) . -benchtime 1x ./dht
	$(BENCH) . ./dht/manifest ./ledger/network ./node/api/basedagents ./node/registry/search
	$(BENCH) 'PaidCalls|Channel' -benchtime 1x -v ./node
	$(BENCH) 'FreeCall|WebsocketCall' -benchtime 2s ./node
	$(BENCH) FreeTask -benchtime 1x ./cmd/hanse
	$(BENCH) LongHistory -benchtime 1x ./node/market
	$(BENCH) . -benchtime 20x ./node/console
	$(BENCH) Edges -benchtime 100x ./cmd/hanse
	$(BENCH) Interfaces -benchtime 10x ./cmd/hanse
	$(BENCH) . -benchtime 3s ./reputation
	$(BENCH) 'CatchUp|Idle' -benchtime 1x ./cmd/hanse
	$(BENCH) InferenceFirstToken -benchtime 300x ./cmd/hanse
	$(BENCH) InferenceChunks -benchtime 3x ./cmd/hanse
	.ci/toploc bench
