FROM golang:1.27 AS build
ENV GOTOOLCHAIN=go1.27.3 CGO_ENABLED=0
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -ldflags="-s -w" -o /out/hanse ./cmd/hanse && go run ./internal/dev/release -licences /out/licences && mkdir /out/data

# The image has no shell, so services are reached with --to and not --exec.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/hanse /usr/local/bin/hanse
COPY --from=build /out/licences /usr/share/doc/hanse/licences
COPY --from=build --chown=nonroot:nonroot /out/data /data
ENV HANSE_DIR=/data \
    HANSE_P2P_LISTEN=/ip4/0.0.0.0/udp/7440/quic-v1,/ip4/0.0.0.0/tcp/7440 \
    HANSE_API_LISTEN=0.0.0.0:7441
VOLUME /data
EXPOSE 7440/udp 7440/tcp 7441/tcp
HEALTHCHECK --start-period=30s CMD ["hanse", "ready"]
ENTRYPOINT ["hanse"]
CMD ["run"]
