"""Requests to language models: one model of them for every API, logs of them, and `explain`."""
