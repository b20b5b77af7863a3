# The pool of rendered scenes from which benchmarks/pool_studies.py draws. Set dataset.path.
preset: laptop
name: pool
dataset: {path: oliva8, per_class: {train: 200, val: 5, test: 50}}
image_size: 128
systems:
  texture: {transform: texture}
  blur: {transform: uniform_blur, match: texture}
backbones:
  probe: {model: timm/resnet18.a1_in1k, pretrained: true, train: head, resample_count: 0}
runs: 1
experiments: [generalization]
quality_images: 0
