"""The running process: its memory, its signals, and the user's code within it."""
