"""The collectors: they read a node or a cluster into `Evidence`, and judge nothing."""
