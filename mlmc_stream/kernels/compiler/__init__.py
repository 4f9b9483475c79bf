"""The model compiler: scalar Python in, kernels over blocks of samples and their adjoints out.

`tracing` runs the user's functions on `traced` values, which record a `graph`. `jumps` and
`derivatives` turn graphs into graphs. `source` prints one for numba, `program` links a model's
routines, and `interpret` runs a graph with NumPy instead.
"""
