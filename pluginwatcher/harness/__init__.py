"""What `check` and the fixtures both need to run a user's plugin: processes and a registrar."""
