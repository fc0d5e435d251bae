"""The exact solvers against QuantEcon, mdpsolver and Storm."""
