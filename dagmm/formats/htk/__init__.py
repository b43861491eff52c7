"""Readers and writers of HTK's formats, which `dagmm.htk` makes public."""
