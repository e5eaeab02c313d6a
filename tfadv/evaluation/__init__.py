"""Attacks a classifier, checks that the result can be trusted, and reports it."""
