"""The space files that ship with searchlab."""
