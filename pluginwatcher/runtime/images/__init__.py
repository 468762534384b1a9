"""Container images: from an archive to a directory in the user's cache."""
