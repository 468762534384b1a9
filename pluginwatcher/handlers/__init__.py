"""The built-in handlers: one for each plugin type that a kubelet knows."""
