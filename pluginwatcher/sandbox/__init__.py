"""One throwaway node: a root, a plugin manager, and pods that run on it."""
