"""From photos to 112×112 crops and their manifest."""
