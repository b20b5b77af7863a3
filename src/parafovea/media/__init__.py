"""Image decoding and colour management."""
