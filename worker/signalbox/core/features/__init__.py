"""What a request says, and the numbers that stand for it."""
