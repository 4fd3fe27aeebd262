"""The checks behind `bopkit validate`, one module for each topic."""
