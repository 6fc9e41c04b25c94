"""Brokers, clients and file readers for the interop tests."""
