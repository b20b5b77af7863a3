# The 2021 study on 20 classes of MiniPlaces. The schedule is from pilot-miniplaces20.yaml.
preset: laptop
name: miniplaces20-2021
seed: 1
dataset: {path: data/miniplaces20, per_class: {train: 450, val: 50, test: 100}}
backbones:
  alexnet: {epochs: 34, lr: 0.01, milestones: [12, 24], checkpoints: []}
quality_images: 0
