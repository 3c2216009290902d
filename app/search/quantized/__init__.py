"""The index of a large gallery: quantized codes in memory, vectors in a file."""
