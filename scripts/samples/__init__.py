"""Samples of what format version 1 stored, made by running that release."""
