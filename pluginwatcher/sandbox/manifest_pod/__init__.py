"""Turns a manifest's workload into a pod that can run here, where no image is pulled."""
