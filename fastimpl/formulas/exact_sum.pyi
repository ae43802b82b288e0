from fractions import Fraction

import numpy as np

LIMBS: int

def value(limbs: np.ndarray) -> Fraction | float: ...
def total(terms: np.ndarray) -> float: ...
