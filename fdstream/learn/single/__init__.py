"""Learning one score's curve from a stream of labelled sketches."""
