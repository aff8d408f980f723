"""What our commands share, and the commands of `python -m dyckinterp`."""
