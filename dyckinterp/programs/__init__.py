"""What a twin computes: scrubbing, tuning curves, `explain` and `verify`."""
