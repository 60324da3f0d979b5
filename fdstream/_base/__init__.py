"""What every layer uses: errors, arrays, threads, durations and the stored format."""
