"""What fits: labelled rows go in window by window, and models come out."""
