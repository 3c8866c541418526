"""Judges a column that has no effect of its own, but goes with one that has."""

import numpy as np


def t_of_z(table):
    """In the regression of y on z and x, which are the first three columns in the order x, y, z."""
    x, y, z = np.asarray(table).T[:3]
    design = np.column_stack([z, x, np.ones(len(x))])
    values, [squares], *_ = np.linalg.lstsq(design, y)
    return values[0] / np.sqrt(squares / len(x) * np.linalg.inv(design.T @ design)[0, 0])
