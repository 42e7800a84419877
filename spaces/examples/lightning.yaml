trainable: digits_lightning.py:train
metric: val/loss
mode: min
trials: 20
epochs: 12
params:
  lr: {low: 1e-4, high: 1, log: true}
  hidden: {choices: [16, 32, 64, 128]}
