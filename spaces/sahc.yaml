# Online surgical phase recognition. For your own data: --data NAME
# Trial 0 is the paper's model and training. Every trial's output is smoothed.
trainable: sahc
data: demo-features
metric: val/jaccard
mode: max
trials: 10
epochs: 50
folds: auto
seed: 0
resources: {cpu: 1, gpu: auto}
params:
  kernel_size: {choices: [3, 5, 7, 9, 11]}
  fusion: {choices: [avg, max, conv]}
  scales: {low: 0, high: 3}
  beta: {low: 0.0, high: 2.0}
  lambda: {low: 0.0, high: 2.0}
  lr: {low: 5e-4, high: 3e-3, log: true}
  weight_decay: {low: 0.0, high: 1.0}
  standardize: {choices: [false, true]}
  stretch: {low: 1.0, high: 2.0}
  feature_dropout: {low: 0.0, high: 0.6}
  feature_shift: {low: 0.0, high: 0.6}
  ema_decay: {choices: [0.0, 0.8, 0.9]}
  smoother_window: 0.015
start:
  - {scales: 0, lr: 2e-3, standardize: false, stretch: 1.7, feature_dropout: 0.3, ema_decay: 0.8}
  - {scales: 0, lr: 1.5e-3, standardize: true, stretch: 1.7, feature_dropout: 0.5, feature_shift: 0.3, ema_decay: 0.8}
  - {scales: 2, lr: 2e-3, standardize: false, stretch: 1.7, feature_dropout: 0.3, ema_decay: 0.8}
