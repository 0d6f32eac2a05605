"""RS-SAC, SAC and a base-stock rule on a user's demand series."""
