trainable: digits_function.py:train
model: digits_function.py:Model
metric: val/accuracy
mode: max
trials: 20
epochs: 12
resources: {gpu: 0}
params:
  lr: {low: 1e-4, high: 1e-1, log: true}
  hidden: {choices: [16, 32, 64, 128]}
