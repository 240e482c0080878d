"""Changes to a module that keep its meaning, and make it compile or run faster."""
