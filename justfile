# `scripts/just RECIPE` first installs whatever a recipe needs.
set positional-arguments

diff := "target/release/esper-diff"
every := diff + " fuzz --every-lane"
own := "vm-opt,x64,x64-opt,x64-features"
outside := "tcc,gcc-O1,gcc-O2,gcc-O3,gcc-Os,gcc-arm64,clang-15,clang-22,llvm-15,llvm-22,llvm-22-arm64,wasm,wasm-winch,wasm-pulley"

# List the recipes
help:
    @just --list --unsorted

# Build esper, esper-diff and libesper.a in target/release
build:
    cargo build --release --workspace

# Run a differential campaign; the arguments go to `esper-diff fuzz`
fuzz *args: build
    {{ diff }} fuzz "$@"

# Run the tests, which take the corpus through every lane that can run here
test: build
    cargo test --release --workspace
    cargo test -p esper-be --no-default-features --doc is_available

# Run files in all the built-in lanes and through tcc and clang; a missing lane is an error
every-lane +paths: build
    {{ diff }} run --lanes all --config .ci/lanes.toml "$@"

# Measure how soon each catalogued fault is found, by our generator and by its peers; the arguments go to `esper-diff strength`
strength *args: build
    {{ diff }} strength --generator esper,wasm-smith,csmith "$@"

# Run a coverage-guided target under libFuzzer: just libfuzzer TARGET [TIME] [its options]
libfuzzer target *args:
    scripts/fuzz-target libfuzzer "$@"

# Run a coverage-guided target under AFL++: just afl TARGET [TIME] [its options]
afl target *args:
    scripts/fuzz-target afl "$@"

# Report which lines of esper/ a campaign reaches; the arguments go to `esper-diff fuzz` [--time 10m]
coverage *args:
    scripts/coverage "$@"

# Put random small changes into the compiler, and count those that a campaign notices: just mutants [COUNT] [SEED]
mutants *args:
    scripts/mutants "$@"

# Run a job of the GitHub workflows with this checkout's programs: just ci pull-request
ci *args: build
    PATH="$PWD/target/release:$PATH" just -f .github/esper.just "$@"

# Try scripts/slurm-campaign on a Slurm that is started for it, on loopback; needs root
slurm-test: build
    scripts/slurm-test

# Check formatting and lints
lint:
    cargo fmt --all --check
    cargo clippy --release --workspace --all-targets --all-features -- -D warnings
    shellcheck .ci/run .clusterfuzzlite/build.sh scripts/*
    if command -v actionlint || [ -n "${CI:-}" ]; then actionlint; else echo "actionlint is missing, so the workflows are not checked"; fi

# Gate this checkout against a git revision: just gate BASE[..CANDIDATE] [options of esper-diff gate]
gate +args: build
    scripts/gate "$@"

# Find the commit that broke a file: just bisect FILE [GOOD] [options of esper-diff run]
bisect +args:
    scripts/bisect "$@"

# Install the programs, libesper.a, its headers and esper.pc below PREFIX [~/.local]
install *prefix: build
    scripts/install.sh "$@"

# Try `cargo install` from a git URL and from packages; the arguments go to it
install-test *args:
    scripts/install-test "$@"

# Try the README's commands as an ordinary user of a minimal Debian; needs root
debian-test *command:
    scripts/debian-test "$@"

# Measure esper against its peers on real programs, as in reports/speed.md; `just bench --help` lists the filters
bench *args:
    cargo build --release --workspace --bin esper-peers --features esper-peers/peers
    target/release/esper-peers "$@"

# Run the benchmark's real programs in every lane and in wasmtime; the arguments go to `esper-diff run`
programs *args: build
    target/release/esper-peers --build-only
    {{ diff }} run "$@" target/peers/*.wasm

# Run the benchmarks of reports/results.md, or one: campaign, reduce, validate, gate, against_lld, targets, unwinding, load, build, passes
bench-parts name="*": build
    cargo bench --workspace --bench "$1"

# Look for bugs in tcc, gcc, clang, LLVM and wasmtime; the arguments go to `esper-diff fuzz`
outside *args: build
    {{ diff }} fuzz --config reports/outside/lanes.toml --lanes {{ outside }} "$@"

# Check that the files of reports/outside-bugs.md are free of undefined behaviour, and show each bug
outside-bugs:
    scripts/outside-bugs

# Show what ten times the input costs in each command of esper: just scale [PROGRAM] [SHAPE or COMMAND]...
scale *args:
    cargo bench -p esper-be --bench scale -- "$@"

# Run the long campaigns of reports/results.md, which take about 80 CPU minutes
soak: build
    {{ every }} --seed 201 --units 800000 --lanes {{ own }}
    {{ every }} --seed 203 --units 200000 --always-unwind --lanes {{ own }},arm64,arm64-opt
    {{ every }} --seed 601 --units 200000 --always-unwind --lanes wasm
    {{ every }} --seed 202 --units 4232 --always-unwind --lanes c,c-after-opt,c-sanitize
    {{ every }} --seed 205 --units 5800 --always-unwind --lanes c,c-after-opt,c-sanitize
    {{ every }} --seed 204 --units 10000 --always-unwind --lanes c-opt
    {{ every }} --seed 205 --units 10000 --always-unwind --lanes llvm,llvm-opt,llvm-after-opt
    {{ every }} --seed 301 --units 10000 --always-unwind --lanes mixed-llvm,arm64-mixed-llvm
    {{ every }} --seed 302 --units 15500 --lanes mixed-c,arm64-mixed-c,system-link,shared,arm64-shared,wasm-opt,wasm-winch,wasm-pulley
    {{ every }} --seed 501 --units 100100 --lanes text,archive,c-builder,merge,rt-libc,rt-freestanding,rt-none
