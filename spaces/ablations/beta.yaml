# SAHC's Figure 7a: the weight of the segment-level loss.
# For your own data: searchlab sweep ablations/beta --data NAME
trainable: sahc
data: demo-features
metric: val/jaccard
mode: max
epochs: 100
sampler: grid
seeds: 5
asha: false
params:
  beta: {choices: [0.0, 0.25, 0.5, 1.0, 1.5, 2.0]}
