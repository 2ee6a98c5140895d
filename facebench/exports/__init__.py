"""Writing a manifest's images in the formats that other tools read."""
