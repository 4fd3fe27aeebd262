"""Small synthetic raw captures with known truth, for `bopkit demo` and the tests."""
