"""The command line: flags in, one frozen `Config` out."""
