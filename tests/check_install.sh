#!/usr/bin/env bash
# Install the committed tree as a wheel and from git, each in a new environment outside the checkout, and use it
# from an awkward folder with the package read-only. Dependencies are borrowed from ./.venv.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
python=$repo/.venv/bin/python
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
unset PYTHONPATH WATTBOOK_DATA
export WATTBOOK_CACHE=$work/cache
borrowed=$("$python" -c 'import site; print(site.getsitepackages()[0])')

git clone --quiet "$repo" "$work/clone"
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$work" "$work/clone"
number=0
for source in "$work"/wattbook-*.whl "git+file://$work/clone"; do
  env=$work/env$((number += 1))
  "$python" -m venv "$env"
  "$env/bin/pip" install --quiet --no-deps "$source"
  site=$("$env/bin/python" -c 'import site; print(site.getsitepackages()[0])')
  echo "$borrowed" >"$site/borrowed.pth"
  mkdir -p "$env/share"
  ln -s "$repo/.venv/share/jupyter" "$env/share/"
  chmod -R a-w "$site/wattbook"
  before=$(find "$site/wattbook" | sort)

  mkdir "$env/mes données"
  cd "$env/mes données"
  "$env/bin/python" -c 'import sys, wattbook; assert wattbook.__file__.startswith(sys.prefix)'
  printf 'submit,duration,cores\n0,3600,8\n' >"tâches.csv"
  "$env/bin/wattbook" simulate "tâches.csv" --audit
  "$env/bin/wattbook" lab --no-launch
  test -f wattbook-lab/labs/lab1_power.ipynb
  "$env/bin/wattbook" reproduce --quick "$@"
  test -f results/scorecard.csv
  test "$before" = "$(find "$site/wattbook" | sort)"
done
echo "Both installs work."
