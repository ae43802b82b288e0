"""Mutants of C and Cython source, made by rule."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Spaces surround a binary operator in this project, which tells it from a pointer or a sign.
_OPERATORS = {
    "+": ["-"], "-": ["+"], "*": ["+"], "/": ["*"], "//": ["*"], "%": ["/"],
    "+=": ["-="], "-=": ["+="], "*=": ["+="], "|=": ["&="],
    "<": ["<=", ">="], "<=": ["<", ">"], ">": [">=", "<="], ">=": [">", "<"],
    "==": ["!="], "!=": ["=="],
    "&&": ["||"], "||": ["&&"], "and": ["or"], "or": ["and"],
    "<<": [">>"], ">>": ["<<"], "&": ["|"], "|": ["&"], "^": ["|"],
}  # fmt: skip
_CALLS = {"smaller": "larger", "larger": "smaller", "min": "max", "max": "min"}
_NUMBER = r"(?<![\w.+-])\d+(\.\d+)?(?![\w.])"
# An assignment or a call on a line of its own. Barriers are left to the check for races.
_STATEMENT = r"(?m)^ +([\w.>\[\] *+-]+ [-+*|]?= [^;\n]*|[a-z_]+\([^;\n]*\))END$"
_DECLARATION = r"\w+ \*?\w|cdef |return |if |for |while |else "
_COMMENTS = {
    "c": r"(?s:/\*.*?\*/)|(?m:^#(?!define).*)",
    "cython": r'(?s:""".*?""")|#.*|"[^"\n]*"',
}
_BODIES = {
    "c": r"(?m)^(?:LS_FN|KERNEL)[^{]*\{(.*\}$|(?s:.*?)^\})"
    r"|^#define \w+(?:\(.*?\))? ((?:.*\\\n)+.*)",
    "cython": r"(?m)^cdef [^:]*nogil:\n((?: .*\n|\n)*)",
}


class Mutant(NamedTuple):
    """A file with `text[start:end]` replaced."""

    path: Path
    text: str
    start: int
    end: int
    replacement: str

    @property
    def source(self) -> str:
        return self.text[: self.start] + self.replacement + self.text[self.end :]

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.start) + 1

    @property
    def change(self) -> str:
        """The line, with the change in brackets. It names the mutant even after lines move."""
        before = self.text[: self.start].rpartition("\n")[2].lstrip()
        after = self.text[self.end :].partition("\n")[0]
        old = self.text[self.start : self.end]
        return f"{self.path.name}: {before}[{old} => {self.replacement}]{after}"

    def rank(self, seed: int) -> bytes:
        """Return a random key, by which an edit elsewhere leaves a sample mostly as it was."""
        return hashlib.sha256(f"{seed} {self.change}".encode()).digest()


def mutants_of(path: Path) -> Iterator[Mutant]:
    """Yield every mutant of the file's function bodies and long macros."""
    text, language = path.read_text("utf-8"), "c" if path.suffix in (".c", ".h") else "cython"
    code = re.sub(_COMMENTS[language], lambda match: re.sub(".", " ", match[0]), text)
    for body in re.finditer(_BODIES[language], code):
        first = body.start(body.lastindex)
        for (start, end), replacement in _changes(body[body.lastindex], language):
            yield Mutant(path, text, first + start, first + end, replacement)


def _changes(code: str, language: str) -> Iterator[tuple[tuple[int, int], str]]:
    for match in re.finditer(r"(?<= )\S+(?= )", code):
        yield from ((match.span(), other) for other in _OPERATORS.get(match[0], ()))
    for match in re.finditer(rf"\b({'|'.join(_CALLS)})(?=\()", code):
        yield match.span(), _CALLS[match[0]]
    for match in re.finditer(r"!(?=[\w(])|\bnot ", code):
        yield match.span(), ""
    for match in re.finditer(_NUMBER, code):
        yield match.span(), str((float if match[1] else int)(match[0]) + 1)
    for match in re.finditer(_STATEMENT.replace("END", ";" if language == "c" else ""), code):
        if not re.match(_DECLARATION, match[1]):
            yield match.span(1), "(void)0" if language == "c" else "pass"
