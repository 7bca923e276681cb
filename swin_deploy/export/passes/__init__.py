"""Graph rewrites, one a file. Each returns how many places it rewrote; `pipeline` holds it to what it expects."""
