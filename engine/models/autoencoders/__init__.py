"""Models that encode a row as a short code and decode it again: PCA and the autoencoders."""
