"""Render reports as terminal text, JSON, Markdown or an HTML page."""
