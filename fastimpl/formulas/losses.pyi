from numpy.typing import ArrayLike

from fastimpl.formulas.formula import Formula

LINKS: dict[str, int]
LOSSES: dict[str, int]
TERMS: dict[str, int]
GRADIENT_TERMS: tuple[int, int]

def loss(name: str, n_outputs: int, a: ArrayLike = ..., b: ArrayLike = ...) -> Formula: ...
def terms(name: str, n_outputs: int, a: ArrayLike = ..., link: str = ...) -> Formula: ...
def term_count(kind: int, n_outputs: int) -> int: ...
