"""The Kubernetes API client, and the code that computes and publishes the Node and CSINode."""
