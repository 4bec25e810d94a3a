"""Records, file formats, blocks, first-stage retrieval, datasets and metrics."""
