# SAHC's Table VI: the fusion layer, without attention. scales 0 is its Base.
# For your own data: searchlab sweep ablations/fusion --data NAME
trainable: sahc
data: demo-features
metric: val/jaccard
mode: max
epochs: 100
sampler: grid
seeds: 5
asha: false
params:
  attention: false
  scales: {choices: [0, 3]}
  fusion: {choices: [conv, max, avg], when: {scales: 3}}
