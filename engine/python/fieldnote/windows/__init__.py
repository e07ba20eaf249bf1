"""What `ti.GUI` and `ti.ui` share: a window's life, its input, and its place in the notebook."""
