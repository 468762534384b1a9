"""The validation of a pod's spec, in a Pod and in a template, after the server's defaults."""
