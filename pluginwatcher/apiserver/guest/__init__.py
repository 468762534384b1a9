"""`check` as a guest on a real API server: it deletes and restores only what it made."""
