"""Cross-entropy over a large classifier and its gradients, in tiles that stay in the cache."""
