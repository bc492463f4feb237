"""The lazy `Image`, and the rules for decoding and encoding it."""
