"""`bopkit pull` unpacks the archives of an official BOP dataset."""
