"""`convert-model bench` and `convert-model profile`."""
