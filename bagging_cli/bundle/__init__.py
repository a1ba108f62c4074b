"""The trained model and its file format, which is specified in docs/bundle.md."""
