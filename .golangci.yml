version: "2"
run:
  build-tags: [integration]
linters:
  default: standard
  enable: [errorlint, nolintlint, unconvert, unparam]
  exclusions:
    # Closing what was only read, and printing to a terminal, have no useful error.
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
