"""What both daemons share: config files, flags, logging and serving."""
