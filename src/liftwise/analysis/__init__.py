"""`measure` turns a plan and data into evidence; the pure `conclude` turns that into a result."""
