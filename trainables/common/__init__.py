"""Code that the built-in trainables share."""
