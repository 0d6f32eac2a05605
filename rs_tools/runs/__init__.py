"""Run folders: reading them, their formats, resuming them, and filming their policies."""
