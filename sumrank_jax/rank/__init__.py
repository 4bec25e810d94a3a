"""Rankers: many (query, passages) lists in, one order each out."""
