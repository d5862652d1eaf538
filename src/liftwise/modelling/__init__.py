"""One run's units in memory: the arms compared, the models' features, and the models fitted to them."""
