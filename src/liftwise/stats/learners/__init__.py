"""The models that predict outcomes and arms from covariates: cross-fitting, and the default learner."""
