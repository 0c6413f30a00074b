"""What differs between samples, given their composition."""
