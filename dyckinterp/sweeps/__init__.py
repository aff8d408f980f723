"""Training many twins: from options to a plan, and on to worker processes or Slurm."""
