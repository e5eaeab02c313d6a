"""Encoders, classifiers, their files, and the fast way to run them."""
