"""`steelyard collector-config`: writes a collector's side of the allocator's protocols."""
