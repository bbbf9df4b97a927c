# Tools and build output go to ${KREFLEX_DEV_CACHE:-${XDG_CACHE_HOME:-~/.cache}/kreflex}.
# Set KREFLEX_BIN to run a host that is already built, KUBEBUILDER_ASSETS to bring your own
# kube-apiserver, etcd and kubectl, and KREFLEX_NATS_SERVER to the full path of another nats-server.

# Together these jobs are `make test`. GitHub gives each a machine of its own.
JOBS := job-lint job-unit job-e2e job-languages
STEPS := lint test-unit test-plugins test-cases test-schemas test-e2e test-demo test-languages test-package

.PHONY: help before-e2e bench check demo plugins test test-component $(JOBS) $(STEPS)
.NOTPARALLEL:

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' Makefile

demo: ## show a script act on a throwaway API server, then edit it
	@scripts/demo.sh

bench: ## measure the host against its peers; ONLY="peers idle" picks scenarios
	@scripts/bench.sh run $(ONLY)

plugins: ## build the compiled examples, each beside its rule
	@scripts/plugins.sh
	@scripts/sdk-plugins.sh

check: ## the quick checks: rustfmt, clippy and the Rust unit tests that need no server
	@scripts/test.sh check

test: before-e2e test-e2e test-demo test-package ## everything below, except test-component

before-e2e: plugins
	@scripts/test.sh before_e2e

job-lint: lint
job-unit: test-unit test-plugins
job-e2e: test-cases test-schemas test-e2e test-demo
# The package is checked last, when any files that the other steps leave behind are there.
job-languages: test-languages test-package

lint: ## rustfmt, clippy and shellcheck; the chart, alerts and workflows
	@scripts/test.sh lint

test-unit: ## unit tests of the host, also on NATS, and of the Rust SDK; a seeded fuzz run
	@scripts/test.sh unit

test-plugins: ## native unit tests of the Rust plugins
	@scripts/test.sh plugins

test-cases: plugins ## the *.test.yaml cases, as wasm
	@scripts/test.sh cases

test-schemas: ## docs/schemas is current, and the examples match it
	@scripts/schemas.sh test

test-e2e: plugins ## end-to-end tests on a real API server; ONLY=text picks some by name
	@scripts/test.sh e2e

test-demo: ## both forms of the demo
	@scripts/test.sh demo

test-languages: ## the SDKs and examples in other languages
	@scripts/test.sh languages

test-package: ## `cargo package` accepts the host, and the packaged crate compiles
	@scripts/test.sh package

test-component: ## the Rust SDK as a component; needs rustup's wasm32-wasip2
	@scripts/test.sh component
