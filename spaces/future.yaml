# Future prediction over a promoted VAE's encodings. Trial 0 has the paper's settings. Create the dataset first:
#   searchlab ingest vae-encodings --from demo-frames --encoder vae
trainable: future
data: vae-encodings
metric: val/ap_future
mode: max
trials: 24
epochs: 50                   # the paper trains for 1,000
seed: 0
folds: auto                  # cross-validate if the val split has fewer than 5 videos
resources: {cpu: 1, gpu: auto}
params:
  length: {low: 2, high: 20, log: true}
  state: {choices: [16, 32, 64, 128]}
  gaussians: {choices: [1, 4, 16]}
  lr: {low: 3e-4, high: 1e-2, log: true}
