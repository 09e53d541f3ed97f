"""System tests: the real program between real PostgreSQL servers."""
