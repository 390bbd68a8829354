"""Proposes a `DataSpec` from exact conventions, and refuses where two readings remain."""
