"""A user's table, from any library and in any accepted form, as plain named columns."""
