"""Language models: the local engine and the remote clients."""
