"""Linux: inotify, socket files, /proc, processes, namespaces and the terminal."""
