"""Finding copies, wrong labels and test people in a manifest."""
