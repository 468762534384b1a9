"""Values and rules that every other folder shares. Nothing here opens a socket or a process."""
