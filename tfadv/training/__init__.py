"""Adversarial BYOL, supervised fine-tuning, and the resumable loop that runs them."""
