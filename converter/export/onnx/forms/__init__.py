"""The ops and function bodies that a composite may be written as, one file to a family."""
