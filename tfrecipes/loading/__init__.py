"""Reads finished datasets, whoever wrote them."""
