"""Small neural networks with embeddings for numbers and categories."""
