"""From labels as they are written to the numbers that a model learns."""
