"""Reading Swin checkpoints as each library saves them."""
