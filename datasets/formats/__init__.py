"""Reads what a `DataSpec` declares, and guesses nothing. `all_formats.py` has a row for each."""
