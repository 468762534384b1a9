"""The Node and CSINode objects: what they should hold, and keeping an API server so."""
