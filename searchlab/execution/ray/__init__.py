"""The only package that imports Ray. tests/execution/test_ray_contract.py covers each private API that it uses.

Importing this module does not import Ray. Import `cluster`, `streaming` and `tune_executor` only inside
`connect_ray` or `launch_executor`, which set the environment variables that Ray reads on import.
"""

from searchlab.execution.ray.session import connect_ray, is_local_address, launch_executor

__all__ = ["connect_ray", "is_local_address", "launch_executor"]
