"""From files as people keep them to batches of float images in [0, 1]."""
