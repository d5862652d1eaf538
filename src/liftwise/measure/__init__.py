"""From a Plan to Evidence. Everything that reads the warehouse for an experiment happens here."""
