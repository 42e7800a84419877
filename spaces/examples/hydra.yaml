command: [python, digits_hydra.py, "${args_no_hyphens}", "epochs=${epochs}", "seed=${seed}"]
metric_patterns: {val/loss: 'validation loss (\S+)'}
metric: val/loss
mode: min
trials: 20
epochs: 12
resources: {gpu: 0}
params:
  optimizer.lr: {low: 1e-4, high: 1, log: true}
  hidden: {choices: [16, 32, 64, 128]}
