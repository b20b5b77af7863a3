#!/usr/bin/env bash
# Installs the last commit outside the checkout, and runs a tiny study to its report in each step.
#
#   checks/installs.sh [--dataset DIRECTORY] [wheel] [git] [conda]     # default: all three steps
#
# DIRECTORY has a subdirectory of at least 8 images for each class. Without it, scenes are generated.
# Needs git, a network, 12 GB of disk, uv (`make install` provides it) and, for that step, conda.
# Set WORK to a directory to keep the environments between calls.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
dataset="classes: [coast, forest]"
if [ "${1:-}" = --dataset ]; then
  dataset_directory=$(cd "${2:?--dataset needs a directory}" && pwd)
  dataset="source: folder, path: '${dataset_directory//\'/\'\'}'"
  shift 2
fi
[ $# -gt 0 ] || set -- wheel git conda
for step in "$@"; do
  [[ $step =~ ^(wheel|git|conda)$ ]] || { echo "Unknown step '$step': use wheel, git or conda." && exit 2; }
done

work=${WORK:-$(mktemp -d)}
mkdir -p "$work"
cd "$work"
work=$PWD
echo "Working in $work"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export PATH="$PATH:$project/.uv/bin"
rm -rf checkout
git clone --quiet "$project" checkout

cat > study.yaml <<STUDY
name: tiny
dataset: {$dataset, per_class: {train: 4, val: 2, test: 2}}
image_size: 64
systems: {reference: {transform: reference}, texture: {transform: texture}}
backbones: {small: {epochs: 1, checkpoints: [1]}}
runs: 1
experiments: [generalization]
quality_images: 1
shards: 1
device: cpu
STUDY

install_packages() {  # $1: the virtual environment; the rest: arguments of `uv pip install`
  [ -d "$1" ] || uv venv --quiet --python "$(cat checkout/.python-version)" "$1"
  uv pip install --quiet --python "$1/bin/python" --reinstall-package parafovea "${@:2}"
}

run_study() {  # $1: a new working directory; the rest: the command
  rm -rf "$1"
  mkdir "$1"
  cp study.yaml "$1"
  (cd "$1" && "${@:2}" --cores "${CORES:-2}" > log 2>&1) || { tail -n 40 "$1/log" && exit 1; }
  test -s "$1/results/tiny/report.html"
}

check_wheel() {
  local parafovea="$work/venv/bin/parafovea"
  rm -rf dist
  uv build --quiet --wheel --out-dir dist checkout
  install_packages venv dist/*.whl
  run_study from-wheel "$parafovea" run
  (cd from-wheel && "$parafovea" init --slurm other.yaml)
  "$parafovea" render checkout/docs/transforms.jpg --size 64 --out from-wheel/stimuli
}

check_git() {
  install_packages venv "git+file://$work/checkout"
  run_study from-git "$work/venv/bin/parafovea" run
}

check_conda() {
  install_packages only-snakemake --constraints checkout/constraints.txt snakemake
  run_study with-conda "$work/only-snakemake/bin/snakemake" --configfile study.yaml \
    --snakefile "$work/checkout/workflow/Snakefile" \
    --use-conda --conda-prefix "$work/conda-environments"
  grep --quiet "Activating conda environment" with-conda/log
}

for step in "$@"; do
  "check_$step"
  echo "Passed: $step"
done
[ -n "${WORK:-}" ] || rm -rf "$work"
