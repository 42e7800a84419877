"""Run a function or a command as a trainable. Both are programs: code that has its own loop, and reports as it goes."""
