"""Keeps `check` from harming a real API server: it deletes and restores only what it made."""
