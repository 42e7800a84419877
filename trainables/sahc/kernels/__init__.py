"""Tuned operations for `model.py`; `fused` has the GPU's. `benchmarks/plain_sahc.py` is their reference."""
