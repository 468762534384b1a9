"""The long-running processes, with their logs, status socket and HTTP endpoint."""
