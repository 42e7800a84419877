trainable: walker.py:Walker
metric: loss
mode: min
trials: 4
epochs: 6
sampler: random
asha: false
finalists: 2
params:
  x: {low: -3, high: 3}
