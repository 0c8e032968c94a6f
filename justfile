# `scripts/just RECIPE` first installs whatever a recipe needs.
set positional-arguments

diff := "target/release/esper-diff"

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
test:
    cargo test --release --workspace

# Run files in all the built-in lanes and through tcc and clang; a missing lane is an error
every-lane +paths: build
    {{ diff }} run --lanes all --config .ci/lanes.toml "$@"

# Check formatting and lints
lint:
    cargo fmt --all --check
    cargo clippy --release --workspace --all-targets -- -D warnings
    shellcheck .ci/run scripts/*

# Find the commit that broke a file: just bisect FILE [GOOD] [options of esper-diff run]
bisect +args:
    scripts/bisect "$@"

# Compare campaigns with a Csmith loop (needs csmith and libcsmith-dev)
bench:
    cargo bench --workspace --bench campaign
