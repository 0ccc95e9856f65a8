"""Differential equations: from their statements to a `Solution`, whose elements the readings become.

`statements` reads them. Once every reading is known, `lowering` checks them against the data, and has `rates`
write one subject's equations and `events` list what happens to each subject.
"""
