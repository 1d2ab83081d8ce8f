# A node beside the service that it sells:
#   HANSE_JOIN=TICKET docker compose -f deploy/compose.yaml up --build
#   docker compose -f deploy/compose.yaml exec node hanse doctor
services:
  node:
    build: ..
    restart: unless-stopped
    # The node finishes its paid calls before it stops.
    stop_grace_period: 6m
    environment:
      HANSE_JOIN: ${HANSE_JOIN:-}
      HANSE_PUBLISH: /manifest.json
      HANSE_TO: http://service:8080
    ports:
      - 7440:7440/udp
      - 7440:7440/tcp
      - 127.0.0.1:7441:7441
    volumes:
      # This volume holds the wallet's key.
      - node:/data
      - ../examples/textstats/manifest.json:/manifest.json:ro

  service:
    build:
      context: ..
      target: build
    command: go run ./examples/textstats/serve -listen :8080
    restart: unless-stopped

volumes:
  node:
