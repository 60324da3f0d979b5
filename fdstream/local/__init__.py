"""Backfills and live jobs in this process, for the command and for `fdstream.calibrate`."""
