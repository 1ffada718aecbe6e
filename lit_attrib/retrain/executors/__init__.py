"""Where fits run: on this machine, on Ray or on SLURM."""
