"""Methods that use a reference."""
