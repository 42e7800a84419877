trainable: digits_transformers.py:train
metric: eval_loss
mode: min
trials: 20
epochs: 12
params:
  lr: {low: 1e-4, high: 1e-1, log: true}
  weight_decay: {low: 0, high: 0.3}
