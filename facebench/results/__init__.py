"""From models and protocols to rows of results."""
