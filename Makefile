# `make help` lists the targets.

# The latest tag, or 0.0.0, then the commits since: both dpkg and holdfast accept it.
ifndef VERSION
VERSION := $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed 's/^v//; s/-\([0-9]*\)-g/+\1./' | grep . || \
	git log -1 --format=0.0.0+%ct.%h 2>/dev/null || echo 0.0.0)
endif
ifndef SOURCE_DATE_EPOCH
SOURCE_DATE_EPOCH := $(shell git log -1 --format=%ct 2>/dev/null || date -r go.mod +%s)
endif
export SOURCE_DATE_EPOCH

# Debian's name for the processor.
ARCH ?= $(patsubst arm,armhf,$(shell go env GOHOSTARCH))
ARCHES = amd64 arm64 armhf
BIN ?= bin
DIST ?= dist
FUZZTIME ?= 1m
SOAK_UPGRADES ?= 1000

# Tools are pinned here, to keep their dependencies out of go.mod.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/holdfast-tools
NFPM_VERSION = v2.48.0
LINTER_VERSION = v2.15.0
NFPM = $(TOOLS)/$(NFPM_VERSION)/nfpm
LINTER = $(TOOLS)/$(LINTER_VERSION)/golangci-lint

STATIC = -trimpath -buildvcs=false
GOBUILD = CGO_ENABLED=0 GOOS=linux GOARCH=$(patsubst armhf,arm,$(ARCH)) GOARM=7 \
	go build $(STATIC) -ldflags='-s -w -X main.programVersion=$(VERSION)'
# With the settings of a build, the linters and the tests share its compiled packages.
AS_BUILT = CGO_ENABLED=0 GOFLAGS='$(STATIC)'
# Test hosts mostly wait, so more of them run at once than there are cores.
ONHOST = -count=1 -tags integration -parallel 10
# Every test of the launcher, and one with the real supervisor behind it.
LAUNCHER_TESTS = $(shell sed -n 's/^func \(Test[A-Za-z]*\).*/\1|/p' tests/protocol/launcher_test.go | tr -d '\n')OfARealUpgrade
SUMMARY = go run ./tests/summary
SOURCES = $(shell find go.mod go.sum docs examples internal launcher packaging reconcile schemas scripts supervisor systemd -type f 2>/dev/null)
SCRIPTS = $(shell grep -rlIE '^\#!/bin/(ba)?sh$$' .ci examples internal packaging scripts tests --exclude='*.go' --exclude='*.txtar' --exclude-dir=testdata)
STAGE = $(DIST)/holdfast_$(subst :,-,$(VERSION))_$(ARCH)
FLEET_STAGE = $(DIST)/holdfast-fleet_$(subst :,-,$(VERSION))_$(ARCH)

.NOTPARALLEL:
.PHONY: build build-host build-fleet install deb deb-host deb-fleet tarball dist demo demo-fleet waves test test-arm test-packages test-patch test-rehearsal test-vm lint tools bench fuzz faults soak clean help

build: build-host build-fleet ## the programs and the script, in bin/

build-fleet:
	$(GOBUILD) -o $(BIN)/holdfast-fleet ./fleet

build-host:
	$(GOBUILD) -o $(BIN)/holdfast ./supervisor
	$(GOBUILD) -o $(BIN)/holdfast-launcher ./launcher
	install -m 755 scripts/rollback.sh $(BIN)/rollback.sh
	rm -rf $(BIN)/share
	CGO_ENABLED=0 go run $(STATIC) -tags manual ./supervisor manual $(BIN)/share
	packaging/share $(BIN)/share
	touch $(BIN)/.built

# So that `make && sudo make install` needs no Go on root's PATH.
$(BIN)/.built: $(SOURCES)
	$(MAKE) build-host

install: $(BIN)/.built ## lay out what the package holds [DESTDIR=DIR]
	install -D -m 755 $(BIN)/holdfast '$(DESTDIR)/usr/bin/holdfast'
	install -D -m 755 $(BIN)/holdfast-launcher '$(DESTDIR)/usr/lib/holdfast/launcher'
	install -D -m 755 $(BIN)/rollback.sh '$(DESTDIR)/usr/lib/holdfast/rollback.sh'
	install -D -m 644 systemd/holdfast.service '$(DESTDIR)/usr/lib/systemd/system/holdfast.service'
	umask 022 && mkdir -p '$(DESTDIR)/usr/sbin' && cp -R $(BIN)/share '$(DESTDIR)/usr'
	ln -sfn ../lib/holdfast/rollback.sh '$(DESTDIR)/usr/sbin/holdfast-rollback'

deb: deb-host deb-fleet ## both packages, in dist/ [VERSION=V] [ARCH=amd64|arm64|armhf]

deb-fleet: $(NFPM) ## dist/holdfast-fleet_VERSION_ARCH.deb alone
	$(MAKE) build-fleet BIN=$(FLEET_STAGE)/root/usr/bin VERSION=$(VERSION)
	packaging/fleet/stage $(FLEET_STAGE)/root
	packaging/deb/build $(NFPM) $(FLEET_STAGE) $(VERSION) $(ARCH) $(FLEET_STAGE).deb packaging/fleet
	rm -rf $(FLEET_STAGE)

deb-host: $(NFPM) ## dist/holdfast_VERSION_ARCH.deb alone
	$(MAKE) build-host install BIN=$(STAGE)/bin DESTDIR=$(STAGE)/root VERSION=$(VERSION)
	packaging/deb/build $(NFPM) $(STAGE) $(VERSION) $(ARCH) $(STAGE).deb
	rm -rf $(STAGE)

tarball: ## dist/holdfast_VERSION_ARCH.tar.gz, for `holdfast service install`
	$(MAKE) build-host BIN=$(STAGE) VERSION=$(VERSION)
	cp LICENSE $(STAGE)
	tar -C $(DIST) --sort=name --mtime=@$(SOURCE_DATE_EPOCH) --owner=0 --group=0 --numeric-owner \
		--mode=u=rwX,go=rX --exclude=.built -I 'gzip -9n' -cf $(STAGE).tar.gz $(notdir $(STAGE))
	rm -rf $(STAGE)

dist: ## packages and tarballs for every processor, with their checksums
	for arch in $(ARCHES); do $(MAKE) deb tarball ARCH=$$arch VERSION=$(VERSION) || exit; done
	cd $(DIST) && sha256sum holdfast*_$(subst :,-,$(VERSION))_* >SHA256SUMS

demo: $(BIN)/.built ## an upgrade, a repair and three rollbacks, in a temporary directory
	@CGO_ENABLED=0 go build $(STATIC) -o $(BIN)/demo-web ./examples/demo/web
	@examples/demo/run $(BIN)

demo-fleet: $(BIN)/.built build-fleet ## a server and a dozen hosts: a good rollout, a bad one that halts, and a retry from afar
	@examples/demo/fleet $(BIN)

test: ## every test; those on test hosts need root
	go test -json -race -count=1 -timeout 20m ./... | $(SUMMARY)
	$(AS_BUILT) go test -json $(ONHOST) -timeout 20m ./tests/integration | $(SUMMARY)

lint: $(LINTER) ## gofmt, go vet, the macOS build, golangci-lint and shellcheck
	@! gofmt -l . | grep . || { echo 'run gofmt -w on those files' >&2; exit 1; }
	$(AS_BUILT) go vet ./...
	$(AS_BUILT) go vet -tags faults,integration,manual ./...
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build $(STATIC) -o /dev/null ./supervisor
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build $(STATIC) ./internal/testkit
	$(AS_BUILT) $(LINTER) run --allow-parallel-runners
	shellcheck $(SCRIPTS)

tools: $(NFPM) $(LINTER)

$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

$(LINTER):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINTER_VERSION)

# A missed target fails this at the end, so that it hides no other figure.
bench: ## the figures in docs/performance.md (needs root, cfengine3, rsync, time, xdelta3, zstd, bsdiff, skopeo and PostgreSQL) [BENCH_IDLE=2m]
	export HOLDFAST_BENCH=1; status=0; \
	go test -count=1 -v -timeout 30m -p 1 -run '^TestBench' ./tests/bench/... || status=1; \
	HOLDFAST_LONG=1 go test -count=1 -v -run '^TestAnIdleSupervisor' ./tests/supervisor || status=1; \
	go test -count=1 -v -timeout 30m -parallel 1 -run '^TestBench' ./tests/fleet || status=1; \
	HOLDFAST_LONG=1 go test -count=1 -v -run '^TestLargeBundle' -bench Launcher -benchtime 301x ./tests/protocol || status=1; \
	go test $(ONHOST) -v -timeout 30m -run '^TestBench' ./tests/integration || status=1; \
	HOLDFAST_PATCH=1 go test $(ONHOST) -v -timeout 1h -run '^TestPatchBench' ./tests/integration || status=1; \
	go test -count=1 -v -timeout 1h -run '^TestBench' ./tests/server || status=1; \
	go test -count=1 -v -timeout 1h -run '^TestBench' ./tests/rehearsal || status=1; \
	exit $$status

fuzz: ## every fuzz target in turn [FUZZTIME=1m]
	@grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' . | sed 's,/[^/]*:func , ,' | while read -r dir name; do \
		echo "== $$dir $$name"; go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x $$dir || exit; \
	done

faults: ## the long forms of the fault and protocol tests (power cuts need root)
	HOLDFAST_LONG=1 go test -count=1 -v -timeout 4h ./tests/protocol ./tests/faults
	HOLDFAST_LONG=1 go test -count=1 -timeout 1h -run 'TestStateMachine|LargeFile' ./tests/supervisor
	HOLDFAST_LONG=1 go test -count=1 -timeout 1h -run 'TestRandomPaths|TestRandomTemplates|VariablesMatchAnsible|TestEndlessTemplates' ./reconcile ./internal/release/jinja
	HOLDFAST_LONG=1 go test -count=1 -timeout 1h -run TestEightWriters ./tests/fleet
	HOLDFAST_LONG=1 go test -count=1 -timeout 1h -run TestLargeInputIsBounded ./tests/inputs
	HOLDFAST_LONG=1 go test $(ONHOST) -v -timeout 4h -run 'CrashLoop|MeantToEnd|OwnTimeout|AccountTool|InsideDpkg|InTheProject|PackageFaults|MaintainerScript|RandomRelease|Compose|Image|DataGoesBack|Minisign|MeetsAnOutage' ./tests/integration
	HOLDFAST_LONG=1 go test $(ONHOST) -v -timeout 8h -run TestMixedReleases ./tests/integration

waves: ## 100 bad releases among 10,000 simulated hosts (needs PostgreSQL), 100 troubled rollouts and 100 aimed ones
	HOLDFAST_LONG=1 go test -count=1 -v -run '^TestTroubledRollouts' ./fleet/internal/store
	HOLDFAST_LONG=1 go test -count=1 -v -timeout 2h -run '^TestABadReleaseStaysInItsWave' ./tests/server
	HOLDFAST_LONG=1 go test -count=1 -v -timeout 1h -run '^TestAimedRollouts' ./tests/server
	HOLDFAST_LONG=1 go test -count=1 -v -run '^TestAnOrderToALabel' ./tests/server

test-arm: ## the arm64 and armhf programs, emulated (needs root, qemu-user-static, Linux 6.7 and 20 GB of disk)
	for arch in arm64 arm; do \
		tests/arm/emulate $$arch go test -count=1 -timeout 1h ./supervisor -run TestTranscripts && \
		tests/arm/emulate $$arch go test -count=1 -timeout 1h ./tests/protocol -run '$(LAUNCHER_TESTS)' && \
		tests/arm/emulate $$arch go test -count=1 -timeout 2h -tags integration ./tests/arm || exit; \
	done

test-packages: ## Debian's own servers and tools through an undo and a rollback (needs root) [TEST_PACKAGES="NAME..."] [TESTHOST_SUITE=trixie]
	HOLDFAST_LONG=1 $(AS_BUILT) nice go test -count=1 -tags integration -parallel 2 -v -timeout 8h -run '^TestDebianPackages' ./tests/integration

test-patch: ## Debian's security updates in one release, undone, rolled back and passed (needs root) [TESTHOST_SUITE=trixie]
	HOLDFAST_PATCH=1 $(AS_BUILT) go test $(ONHOST) -v -timeout 2h -run '^TestPatchAWholeHost' ./tests/integration

test-rehearsal: ## holdfast test on every example, a real appliance and two dozen planted flaws (needs root)
	HOLDFAST_LONG=1 $(AS_BUILT) go test -count=1 -parallel 2 -v -timeout 4h ./tests/rehearsal
	HOLDFAST_LONG=1 $(AS_BUILT) go test $(ONHOST) -v -timeout 1h -run '^TestRehearsalsWhereSystemdRuns' ./tests/integration

test-vm: ## power cuts and reboots in a virtual machine (needs root, qemu-system-x86, ovmf, dosfstools, fdisk and busybox) [VM_CUTS=30] [VM_KERNEL_CUTS=20]
	go test $(ONHOST) -v -timeout 16h ./tests/vm

soak: ## upgrades of every kind under load, on a test host (needs root) [SOAK_UPGRADES=1000] [SOAK_SEED=1]
	SOAK_UPGRADES=$(SOAK_UPGRADES) go test $(ONHOST) -v -timeout 8h -run '^TestSoak' ./tests/integration

clean: ## remove what was built
	rm -rf bin dist

help: ## this list
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12
