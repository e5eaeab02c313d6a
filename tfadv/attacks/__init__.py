"""Attacks. Each searches for adversarial images, and none grades its own result."""
