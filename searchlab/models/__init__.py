"""The stored result of `confirm`, which `selection` writes and `registry` and `report` read."""
