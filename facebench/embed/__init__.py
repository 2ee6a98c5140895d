"""From a model and a manifest's rows to embeddings."""
