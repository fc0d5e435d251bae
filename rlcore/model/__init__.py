"""Markov decision processes: storage, builders and sampling."""
