"""The networks, their weights and their tokenizer."""
