"""Sizing a test and checking its false-positive rate, by replaying it on history."""
