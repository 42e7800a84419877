# Tool presence without labels. For your own frames: --data NAME
# To search the paper's own network, on whole frames: --set params.view=pixels
# With no tool labels at all: --set metric=val/reconstruction_error --set mode=min
trainable: vae
data: demo-frames
metric: val/ap_direct
mode: max
trials: 24
epochs: 9                    # the paper trains for 80
seed: 0
folds: auto                  # cross-validate if the val split has fewer than 5 videos
resources: {cpu: 1, gpu: auto}
params:
  view: texture              # each 4x4 block's colour and contrast
  latent: {low: 8, high: 80, log: true}
  lambda: {low: 1e-4, high: 10.0, log: true}
  lr: {low: 2e-4, high: 2e-3, log: true}
  wide: {choices: [256, 512, 1024]}
  narrow: {choices: [64, 128, 256]}
start:
  - {view: pixels}           # the paper's settings
finalists: 3
assess:
  mixture: diagonal          # or paper, for its equation 3, or none
  chains: 4
  warmup: 500                # the paper: 2,500
  draws: 2000                # the paper: 2,500
  future_epochs: 50          # the paper: 1,000
  future_length: 5
