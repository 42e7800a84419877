"""The code and files that a trial depends on: snapshots, digests and change detection."""
