"""Several hundred small uses of ops, compared with Paddle in both formats."""
