"""The built-in trainables, one package per model."""
