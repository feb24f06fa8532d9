#!/usr/bin/env bash
# Installs the package outside the checkout, from a wheel and from a git URL, and uses it there.
# Usage: ./run tests/wheel.sh. The dependencies are borrowed from the environment.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
pip wheel -qq --no-deps "$root"
python -m venv --system-site-packages --without-pip elsewhere
for source in "git+file://$root" equalbits-*.whl; do
    elsewhere/bin/python -m pip install -qq --no-deps --force-reinstall "$source"
    elsewhere/bin/equalbits run quick --dry-run | tail -n 1 | grep ' and 0 cached in outputs/runs/quick'
done
PYTHONPATH=$root/tests python -c 'import tiny; tiny.save_images("images.npz")'
sed -e 's/^seeds:.*/seeds: 1/' -e '$a\
data: images.npz' "$root/params/quick.yml" >tiny.yml
EQUALBITS_DATA=$work/cache elsewhere/bin/equalbits run tiny.yml
elsewhere/bin/equalbits seal tiny
elsewhere/bin/equalbits verify "$work/outputs/tiny"
