"""Methods that need no reference."""
