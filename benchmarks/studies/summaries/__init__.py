"""Turns each study's rows into a page of tables and figures."""
