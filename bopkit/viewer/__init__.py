"""`bopkit view`, and the page that `validate --html` writes."""
