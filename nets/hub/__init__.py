"""Models from the Hugging Face Hub: their families in our layers, and reading their files."""
