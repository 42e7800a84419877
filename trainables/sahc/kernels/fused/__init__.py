"""Triton kernels for the GPU. Only `sahc/fused_step.py` imports this package, and serving never does.

Tensors are contiguous, time-major and float32. No kernel uses atomics: a sum across programs is stored as partial sums,
which torch adds, so results are bitwise reproducible. Lengths and hyperparameters are run-time arguments, so one
compilation serves every video and trial. Training uses TF32 products. Inference uses tf32x3, for float32 accuracy.
"""
