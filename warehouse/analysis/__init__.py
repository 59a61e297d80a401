"""Failure rates, clusters, trends and costs."""
