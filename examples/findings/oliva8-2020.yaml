# The 2020 study on Oliva and Torralba's scenes. The schedule is from pilot-oliva8.yaml.
preset: paper2020
name: oliva8-2020
seed: 1
dataset: {source: folder, path: data/oliva8, per_class: {train: 160, val: 20, test: 80}}
codec: builtin
backbones:
  alexnet: {epochs: 100, lr: 0.01, checkpoints: []}
quality_images: 0
shards: 4
