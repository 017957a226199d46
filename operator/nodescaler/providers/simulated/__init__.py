"""Pretend machines for test clusters."""
