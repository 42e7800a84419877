trainable: digits_lightgbm.py:train
metric: val/loss
mode: min
trials: 20
epochs: 20
resources: {gpu: 0}
params:
  learning_rate: {low: 0.01, high: 1, log: true}
  num_leaves: {low: 2, high: 32, log: true}
  colsample: {low: 0.1, high: 1}
