"""Where Taichi keeps the annotations for templates and builders."""

from . import sparse_matrix_builder, template

Template = template

__all__ = ["sparse_matrix_builder", "template"]
