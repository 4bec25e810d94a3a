"""Summarizers: many (query, document) pairs in, one summary each out."""
