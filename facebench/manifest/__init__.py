"""A dataset is a manifest: one Parquet row per image, pointing at the image's bytes."""
