"""Changes to a module that keep its meaning, and make a compiler take it, get it right or run it faster."""
