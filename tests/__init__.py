"""Runnel's tests."""
