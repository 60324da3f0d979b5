"""Runs in this process, as the command and `fdstream.calibrate` share them."""
