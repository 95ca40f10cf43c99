"""Turns a Layer into programs. Importing any module here imports Paddle."""
