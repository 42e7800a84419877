"""Running a sweep's trials: the driver loop, its executor interface and the trial runner. Only `ray/` imports Ray."""
