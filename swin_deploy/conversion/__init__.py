"""Our Swin inside other people's models."""
