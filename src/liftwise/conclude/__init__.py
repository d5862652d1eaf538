"""From Evidence to a Result: intervals, checks and the verdict. It never reads the warehouse."""
