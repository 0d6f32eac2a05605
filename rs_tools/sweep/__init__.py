"""Many runs at once: planning them, and starting each trainer here or on Slurm."""
