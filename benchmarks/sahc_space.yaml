# SAHC's own hyperparameters, with no folds and no training recipe, which the plain model does not implement.
trainable: sahc
data: demo-features
metric: val/jaccard
mode: max
trials: 24
epochs: 100
seed: 0
resources: {cpu: 1, gpu: auto}
params:
  kernel_size: {choices: [3, 5, 7, 9, 11]}
  fusion: {choices: [avg, max, conv]}
  scales: {low: 1, high: 3}
  beta: {low: 0.0, high: 2.0}
  lambda: {low: 0.0, high: 2.0}
  lr: {low: 2e-4, high: 3e-3, log: true}
