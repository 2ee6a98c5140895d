"""The imbalance split."""
