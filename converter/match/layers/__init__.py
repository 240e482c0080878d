"""Features that find whole layers, and the readers of their parts."""
