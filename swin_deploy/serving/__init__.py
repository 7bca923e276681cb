"""Using a finished artifact. Nothing here imports torch."""
