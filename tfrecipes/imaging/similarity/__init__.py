"""Tells copies of a picture from other pictures, for `audit` and `dedupe` alike."""
