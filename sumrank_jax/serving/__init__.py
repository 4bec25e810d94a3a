"""The HTTP rerank API, and the JetStream server."""
