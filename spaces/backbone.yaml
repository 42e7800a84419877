# Fine-tune ResNet-50 on phases. It needs a dataset of pixels with phase labels, under this name or given with --data:
#   searchlab ingest phase-frames --videos DIR --phases DIR --split cholec80 --encoder pixels --size 224
trainable: backbone
data: phase-frames
metric: val/jaccard
mode: max
trials: 8
epochs: 12
seed: 0
resources: {cpu: 1, gpu: auto}
params:
  architecture: resnet50
  lr: {low: 5e-4, high: 1e-2, log: true}
  weight_decay: {low: 1e-4, high: 0.1, log: true}
  crop: {low: 0.4, high: 0.9}
  colour: {low: 0.0, high: 0.4}
