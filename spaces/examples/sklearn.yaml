trainable: digits_forest.py:DigitsForest
metric: val/accuracy
mode: max
trials: 20
epochs: 10
resources: {gpu: 0}
params:
  max_depth: {low: 2, high: 16}
  max_features: {low: 0.02, high: 1.0, log: true}
