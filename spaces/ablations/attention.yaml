# SAHC's Table V: how many of the three segment levels the frames attend to. 0 is its "Segment w/o SFA".
# For your own data: searchlab sweep ablations/attention --data NAME
trainable: sahc
data: demo-features
metric: val/jaccard
mode: max
epochs: 100
sampler: grid
seeds: 5
asha: false
params:
  attention_scales: {choices: [0, 1, 2, 3]}
