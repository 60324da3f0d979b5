"""Segments: one shared curve, and for each segment an α and β shrunk toward it."""
