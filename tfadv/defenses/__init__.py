"""Defences that wrap a classifier. Each states the backward pass that attacks must use."""
