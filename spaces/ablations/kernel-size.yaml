# SAHC's Table VIII: the fusion layer's kernel size. Its row 1/1 is Base, which is scales 0.
# For your own data: searchlab sweep ablations/kernel-size --data NAME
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
  kernel_size: {choices: [3, 5, 7, 9, 11], when: {scales: 3}}
