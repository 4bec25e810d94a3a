"""A JetStream server over our decoder."""
