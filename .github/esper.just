# What the workflows do. From the top of a repository: just -f .github/esper.just RECIPE
# A recipe's further arguments go to `esper-diff fuzz`, as in `pull-request --lanes x64-opt,c`.

set positional-arguments

corpus := quote(env("ESPER_CORPUS", "corpus"))
out := quote(env("ESPER_OUT", "reports/campaigns/ci"))
units := quote(env("ESPER_UNITS", "20000"))
time := quote(env("ESPER_TIME", "1h"))
shards := quote(env("ESPER_SHARDS", "4"))
foreign := replace_regex("windows,arm64-macos,x64-macos", "[^,]+", "$0,$0-opt,$0-mixed,$0-exe") + ",windows-llvm,windows-dll,arm64-macos-dylib,x64-macos-dylib"

# `step NAME COMMAND...` reports to GitHub, and lets the recipe go on to exit with the worst status.
steps := '
set -euo pipefail
worst=0
step() {
  local folder=' + out + '/$1 status=0
  rm -rf "$folder"
  esper-diff "${@:2}" --out "$folder" || status=$?
  worst=$((status > worst ? status : worst))
  if [ -n "${GITHUB_STEP_SUMMARY:-}" ] && [ -f "$folder/summary.md" ]; then
    cat "$folder/annotations.txt"
    # GitHub takes 1 MiB of summary from a step.
    sed "1s/esper-diff/$1/" "$folder/summary.md" | head -c 300000 >>"$GITHUB_STEP_SUMMARY" || true
  fi
}'

# List the recipes
help:
    @just --justfile {{ quote(justfile()) }} --list --unsorted

# Check the corpus and run a short campaign, the same every time
[no-cd]
pull-request *options:
    #!/usr/bin/env bash
    {{ steps }}
    if [ -e {{ corpus }} ]; then
      # Only `fuzz` reduces a failure, which it takes to tell a known one from a new one.
      step expectations run {{ corpus }} --lanes vm
      step corpus fuzz --from {{ corpus }} --seed 1 "$@"
    fi
    step campaign fuzz --seed 1 --units {{ units }} "$@"
    exit "$worst"

# Print the night's seed, shards and coverage-guided targets, as a job's outputs
[no-cd]
plan:
    @echo "seed=$(od -An -N4 -tu4 /dev/urandom | tr -d ' ')"
    @echo "shards=[$(seq -s , {{ shards }})]"
    @echo "targets=[$([ ! -x scripts/fuzz-target ] || basename -s .rs fuzz/targets/*.rs | sed 's/.*/"&"/' | paste -sd ,)]"

# Run one shard of the night's campaign. Its findings are for `merge` to judge
[no-cd]
shard index seed *options:
    #!/usr/bin/env bash
    rm -rf {{ out }}/shards/"$1"
    esper-diff fuzz --shard "$1"/{{ shards }} --seed "$2" --time {{ time }} --out {{ out }}/shards/"$1" "${@:3}"
    status=$?
    exit $((status == 1 ? 0 : status))

# Run what earlier nights found once more, merge the shards, and keep what they found
[no-cd]
merge *options:
    #!/usr/bin/env bash
    {{ steps }}
    mkdir -p {{ out }}/kept
    [ -z "$(ls {{ out }}/kept)" ] || step earlier fuzz --from {{ out }}/kept "$@"
    step merged merge {{ out }}/shards/*
    shopt -s nullglob
    for finding in {{ out }}/merged/findings/*; do
      cp "$finding/reduced.esp" {{ out }}/kept/"${finding##*/}.esp"
    done
    exit "$worst"

# In esper's own repository: run the corpus for Windows and macOS, and keep the programs for scripts/replay
[no-cd]
record lanes=foreign:
    #!/usr/bin/env bash
    {{ steps }}
    export ESPER_DIFF_RECORD={{ out }}/record
    rm -rf "$ESPER_DIFF_RECORD"
    step recorded run {{ corpus }} --lanes "$1"
    exit "$worst"

# In esper's own repository: run a target under both engines, and its corpus through every lane
[no-cd]
guided target *options:
    #!/usr/bin/env bash
    {{ steps }}
    for engine in libfuzzer afl; do
      scripts/fuzz-target "$engine" "$1" {{ time }} || [ $? = 1 ] || worst=2
    done
    if [ -n "$(ls -A "fuzz/artifacts/$1")" ]; then
      mkdir -p {{ out }}
      step crashes triage "fuzz/artifacts/$1" "${@:2}" > >(tee {{ out }}/triage.txt)
      wait $!
      # A crash that no lane repeats is no known finding either.
      if grep -qE '^(fixed|cannot be checked): ' {{ out }}/triage.txt; then
        echo "::error title=The target $1 crashes::Its inputs are in fuzz/artifacts/$1."
        worst=$((worst > 1 ? worst : 1))
      fi
    fi
    # The other targets' inputs are not bytes for the generator.
    case $1 in
    differential | passes | regalloc) step corpus fuzz --from "fuzz/corpus/$1" --time {{ time }} "${@:2}" ;;
    esac
    exit "$worst"
