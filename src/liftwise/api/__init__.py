"""The Python interface: projects, readouts, DataFrames and stored runs. The command line is built on it."""
