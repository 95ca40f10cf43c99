"""Seeded odd models, trained under random splits and compared with Paddle."""
