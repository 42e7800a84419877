"""Arguments, terminal output and exit codes. Heavy imports stay inside the command that needs them."""
