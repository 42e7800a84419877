command: [torchrun, --nproc-per-node=2, digits_distributed.py, "${args}", "--epochs=${epochs}", "--seed=${seed}"]
resources: {cpu: 2, gpu: 0}
metric: val/loss
mode: min
trials: 10
epochs: 12
params:
  lr: {low: 1e-2, high: 10.0, log: true}
