"""Job entry points: read the inputs, call the library and write the outputs."""
