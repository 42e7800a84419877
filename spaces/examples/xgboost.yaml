trainable: digits_xgboost.py:train
metric: val/loss
mode: min
trials: 20
epochs: 20
resources: {gpu: 0}
params:
  learning_rate: {low: 0.01, high: 1, log: true}
  max_depth: {low: 1, high: 8}
  colsample: {low: 0.1, high: 1}
