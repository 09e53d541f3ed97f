"""The simulation is a C program. These modules test it: see docs/development.md."""
