"""Reading a demand or speed series from a user's file."""
