trainable: digits_cnn.py:DigitsCnn
metric: val/accuracy
mode: max
trials: 20
epochs: 12
params:
  lr: {low: 1e-4, high: 1e-1, log: true}
  width: {choices: [8, 16, 32]}
  augment: {choices: [true, false]}
  degrees: {low: 5, high: 30, step: 5, when: {augment: true}}
