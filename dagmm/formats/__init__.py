"""Models and data in files, and in other libraries' forms."""
