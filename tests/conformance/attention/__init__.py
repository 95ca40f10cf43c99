"""Attention as Paddle's programs spell it, and Paddle's fused ops."""
