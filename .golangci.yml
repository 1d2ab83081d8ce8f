version: "2"
run:
  build-tags: [interop, netns, soak]
linters:
  enable: [bodyclose, copyloopvar, errorlint, gocritic, misspell, nolintlint, unconvert, usestdlibvars, wastedassign]
  settings:
    errcheck:
      exclude-functions: [(*github.com/coder/websocket.Conn).CloseNow]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-same-issues: 0
