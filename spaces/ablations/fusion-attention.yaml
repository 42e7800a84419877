# SAHC's Table VII: the fusion layer, with attention. scales 0 is its Base, and kernel_size 1 its "SFA w/ Base".
# For your own data: searchlab sweep ablations/fusion-attention --data NAME
trainable: sahc
data: demo-features
metric: val/jaccard
mode: max
epochs: 100
sampler: grid
seeds: 5
asha: false
params:
  scales: {choices: [0, 3]}
  kernel_size: {choices: [1, 7], when: {scales: 3}}
  fusion: {choices: [conv, max, avg], when: {kernel_size: 7}}
