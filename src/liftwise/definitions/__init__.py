"""YAML to validated, frozen models, and those to a plan with every name and date resolved."""
