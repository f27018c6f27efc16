"""How large one report may be."""

MAX_SENT_BYTES = 8 << 20
MAX_DECOMPRESSED_BYTES = 16 << 20
# Parsing can take 40 times a message's size, so this is what bounds the decoder's memory.
MAX_RECORD_BYTES = 2 << 20
MAX_POINTS = 100_000
MAX_LABELS_EACH, MAX_LABELS = 1000, 1_000_000
