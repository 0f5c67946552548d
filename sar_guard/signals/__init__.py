"""What can be measured of a trace. `registry.py` lists the signals."""
