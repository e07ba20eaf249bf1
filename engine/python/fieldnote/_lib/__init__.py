"""The one corner of Taichi's private API that programs commonly use, to choose a back end for `ti.ui`."""

from . import core as core
