"""From embeddings to figures with intervals. Nothing here knows a benchmark or a file."""
