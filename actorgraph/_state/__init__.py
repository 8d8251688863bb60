"""Frozen values, schemas, reducers, validation, apply and diff."""
