# SAHC's Table III: the number of segment levels, without attention. scales 0 is its Base.
# For your own data: searchlab sweep ablations/scales --data NAME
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
  scales: {choices: [0, 1, 2, 3]}
