"""Tools that work on run folders. They start the trainers as processes, and need no torch."""
