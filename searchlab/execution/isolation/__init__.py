"""Run each trial in a process of its own, so that nothing that it does reaches the next one.

    worker         `TrialWorker` enforces the time limits, and collects the output
      reaper       kills everything below it when the worker closes its stdin or dies
        template   imports the trainable once, and then only forks
          trial    runs one task; the template then kills the processes that it started

This module imports nothing, because the reaper and a trial's subprocesses import the package.
"""
