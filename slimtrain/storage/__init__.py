"""Files on any file system: reading and writing them, archives, downloads and locks."""
