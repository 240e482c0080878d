"""The built-in targets. Every module here is imported, so one that needs an extra imports it on use."""
