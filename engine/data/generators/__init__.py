"""Generated data sets.

Each module here has `SETS`, a dict from a name to a function of a NumPy random generator. The function
returns anything that `prepare` takes from memory: an array, an (x, y) pair or a dict of columns. It may
also return `Loaded`, to give a test split or name the target. Import nothing heavy at the top of a module.
"""
