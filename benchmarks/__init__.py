"""Side-by-side timings against the tools that a user would pick instead."""
