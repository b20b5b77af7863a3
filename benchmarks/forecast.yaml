# The study that benchmarks/forecast.py reads.
preset: laptop
name: forecast
seed: 16
dataset: {path: data/oliva8, per_class: {train: 100, val: 5, test: 80}}
image_size: 64
systems:
  reference: {transform: reference}
  texture: {transform: texture}
  blur: {transform: uniform_blur, match: texture}
backbones:
  small: {epochs: 8, checkpoints: [], batch_size: 32, resample_count: 0}
runs: 20
experiments:
  generalization:
  scotoma: {levels: [0, 0.25, 0.5, 1]}
  square_conflict: {levels: [0, 0.25, 0.5, 1]}
quality_images: 0
shards: 1
