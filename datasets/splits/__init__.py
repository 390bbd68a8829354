"""The names of splits, holding images back, and finding duplicates and data leakage."""
