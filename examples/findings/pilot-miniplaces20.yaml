# Candidate schedules, on Reference alone. With no experiments, no test image meets a network.
preset: laptop
name: pilot-miniplaces20
seed: 1
dataset: {path: data/miniplaces20, per_class: {train: 450, val: 50, test: 100}}
image_size: 128
systems:
  reference: {transform: reference}
backbones:
  alexnet-24-0.01: {model: alexnet, epochs: 24, lr: 0.01, milestones: [6, 12], checkpoints: []}
  alexnet-24-0.02: {model: alexnet, epochs: 24, lr: 0.02, milestones: [6, 12], checkpoints: []}
  alexnet-48-0.01: {model: alexnet, epochs: 48, lr: 0.01, milestones: [12, 24], checkpoints: []}
  alexnet-48-0.02: {model: alexnet, epochs: 48, lr: 0.02, milestones: [12, 24], checkpoints: []}
runs: 2
experiments: []
quality_images: 0
