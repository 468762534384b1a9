"""The real API server that `--apiserver real` has started. All that it holds is ours."""
