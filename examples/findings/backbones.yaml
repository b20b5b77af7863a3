# AlexNet and ResNet18 through the workflow on a CPU, with the schedules of oliva8-2021.yaml.
preset: laptop
name: backbones
seed: 1
dataset: {path: data/oliva8, per_class: {train: 160, val: 20, test: 80}}
systems:
  reference: {transform: reference}
  foveation-texture: {transform: texture, scale: 0.4}
backbones:
  alexnet: {epochs: 120, lr: 0.01, milestones: [30, 60], checkpoints: []}
  resnet18: {epochs: 40, lr: 0.05, milestones: [8, 16], checkpoints: []}
runs: 2
experiments:
  generalization:
  shift: {experiment: "examples/findings/shift.py:shift", levels: [0, 1, 2, 3, 4], x_label: Shift (px)}
quality_images: 0
