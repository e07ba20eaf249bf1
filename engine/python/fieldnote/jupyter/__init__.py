"""The Jupyter kernel: IPython's shell behind the Rust kernel server."""
