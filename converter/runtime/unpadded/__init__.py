"""One compilation for all shapes, on a target whose compiler takes dynamic ones. Nothing is padded."""
