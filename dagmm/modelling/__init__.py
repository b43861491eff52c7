"""Work that takes and returns whole models: choosing, joining, comparing and maximising them."""
