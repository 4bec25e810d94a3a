"""The back ends that a recipe can name for a language model."""

from sumrank_jax.generation.local import LocalSettings

ModelSettings = LocalSettings
