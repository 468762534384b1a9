"""The kubelet's plugin manager: both registration routes, the handlers, and device allocation."""
