"""Models saved by real Paddle, with Paddle's own results, for tests and benchmarks."""
