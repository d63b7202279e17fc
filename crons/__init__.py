"""Crons: runs that start on a schedule."""
