"""Rewrites the few parts of OpenCL C that no C++ header can give their meaning.

`kernels/support/opencl.cuh` does the rest. Every line stays where it was. This sees the source
before macros are expanded, so what it refuses becomes an undefined name that says why: that is an
error only in code that is really compiled.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

TOKEN = re.compile(
    r"""(?P<blank>(?:[ \t\r\f\v]|\\\r?\n)+|//(?:\\\r?\n|[^\n])*|/\*.*?(?:\*/|\Z))
    |"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'
    |\.?\d(?:[eEpP][+-]|[\w.])*|\w+|<<=?|>>=?|\#\#|[-+*/=!<>]=|.""",
    re.VERBOSE | re.DOTALL,
)
NUMBER_TYPE = r"(?:u?(?:char|short|int|long)|float|double)"
WIDTH = r"(?:2|3|4|8|16)"
VECTOR_TYPE = re.compile(NUMBER_TYPE + WIDTH)
CONVERSION = re.compile(rf"convert_({NUMBER_TYPE}{WIDTH}?)(?=_)(_sat)?(?:_rt([ezpn]))?")
SWIZZLE = re.compile(r"[xyzw]{2,4}|[sS][0-9a-fA-F]{2,16}|lo|hi|even|odd")
HALVES = {
    "lo": "0, 0x76543210",
    "hi": "-1, 0xfedcba9876543210",
    "even": "0, 0xeca86420",
    "odd": "0, 0xfdb97531",
}
ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=")
QUALIFIERS = ("kernel", "global", "local", "constant", "private")
BEFORE_AN_EXPRESSION = ("return", "else", "do")
END_OF_DIRECTIVE = "\n"
CLOSING = {"(": ")", "[": "]", "{": "}"}
LOCAL_ARGUMENT = "__local_arguments_need_OpenCL__declare_the_array_in_the_kernel"
UNCLEAR_LOCAL = "__local_needs_its_own_declaration_on_CUDA__outside_a_macro"
HIDDEN_LITERAL = "__vector_literal_needs_its_cast_and_its_commas_together_on_CUDA__outside_a_macro"
TYPE_WORDS = ("char", "short", "int", "long", "float", "double")


def member_names(sources: Iterable[str]) -> set[str]:
    """Every name within a struct or union, which is then not taken for a swizzle."""
    names: set[str] = set()
    for source in map(_tokenised, sources):
        for at, word in enumerate(source.words):
            opening = at + 1 if source.word(at + 1) == "{" else at + 2
            if word in ("struct", "union") and source.word(opening) == "{":
                names.update(source.words[opening : source.partners.get(opening, opening)])
    return names


def as_cuda(text: str, members: Collection[str], macros: "Macros | None" = None) -> str:
    """`members` and `macros` are those of all the files that are compiled together."""
    source, macros = _tokenised(text), macros or Macros([text])
    pieces = list(source.pieces)
    for at in range(len(source.words)):
        for changed, replacement in _rewritten(source, at, members, macros).items():
            pieces[source.positions[changed]] = replacement
    for at in macros.hidden_literals(source):
        pieces[source.positions[at]] += f" {HIDDEN_LITERAL} "
    return "".join(pieces)


class _Source:
    """`words` are the tokens, without blanks and comments but with the ends of directives."""

    def __init__(self, text: str) -> None:
        matches = list(TOKEN.finditer(text))
        self.pieces = [match[0] for match in matches]
        self.positions: list[int] = []
        self.directives: list[str] = []  # the one that each word is in, if any
        directive = ""
        for position, match in enumerate(matches):
            if match["blank"] or (match[0] == "\n" and not directive):
                continue
            if directive == "#" or (not directive and match[0] == "#"):
                directive += match[0]
            self.positions.append(position)
            self.directives.append(directive)
            if match[0] == END_OF_DIRECTIVE:
                directive = ""
        self.words = [self.pieces[position] for position in self.positions]
        self._pair_brackets()
        self._find_definitions()

    def _find_definitions(self) -> None:
        """`defining` gives, for each word of a macro's body, that macro's name."""
        self.definitions: list[tuple[str, list[str] | None, range]] = []
        self.defining: dict[int, str] = {}
        for at, word in enumerate(self.words):
            if word != "define" or self.word(at - 1) != "#":
                continue
            start, parameters = at + 2, None
            if self.word(start) == "(" and _is_call(self, start):
                end = self.partners.get(start, start)
                parameters = [name for name in self.words[start:end] if name.isidentifier()]
                parameters += ["__VA_ARGS__"] * (self.word(end - 1) == ".")
                start = end + 1
            ends = (each for each in itertools.count(start) if self.word(each) in ("", "\n"))
            body = range(start, next(ends))
            self.definitions.append((self.word(at + 1), parameters, body))
            self.defining |= dict.fromkeys(body, self.word(at + 1))

    def _pair_brackets(self) -> None:
        self.partners: dict[int, int] = {}
        self.parents: list[int | None] = []
        opened: list[int] = []
        for at, word in enumerate(self.words):
            if opened and word == CLOSING[self.words[opened[-1]]]:
                self.partners[opened.pop()] = at
            self.parents.append(opened[-1] if opened else None)
            if word in CLOSING:
                opened.append(at)
        self.openings = {close: opening for opening, close in self.partners.items()}

    def word(self, at: int) -> str:
        return self.words[at] if 0 <= at < len(self.words) else ""

    def level(self, at: int) -> Iterator[int]:
        """The words from here on, stepping over what brackets hold, and over other directives."""
        directive = self.directives[at] if at < len(self.words) else ""
        while at < len(self.words):
            if self.directives[at] == directive:
                yield at
            at = self.partners.get(at, at) + 1


_tokenised = functools.lru_cache(maxsize=16)(_Source)
Span = tuple[_Source, range]
Seen = set[tuple[str, str]]  # tests, and the macros that they have looked into


class Macros:
    """What macros may hide, under any of their definitions and for any of their arguments."""

    def __init__(self, texts: Iterable[str]) -> None:
        sources = list(map(_tokenised, texts))
        # By a macro's name, and by "macro parameter", all the words that it may stand for.
        self._spans: dict[str, list[Span]] = defaultdict(list)
        parameters_of: dict[str, list[list[str]]] = defaultdict(list)
        for source in sources:
            for name, parameters, body in source.definitions:
                self._spans[name].append((source, body))
                parameters_of[name] += [parameters] if parameters else []
        self._called = {name for name, lists in parameters_of.items() if lists}
        for source in sources:
            for opening, close in source.partners.items():
                name = source.word(opening - 1)
                if source.words[opening] == "(" and source.word(opening - 2) != "define":
                    for parameters in parameters_of.get(name, ()):
                        self._bind(name, parameters, source, range(opening + 1, close))

    def _bind(self, name: str, parameters: list[str], source: _Source, given: range) -> None:
        commas = [at for at in _within(source, given) if source.words[at] == ","]
        edges = [given.start - 1, *commas[: len(parameters) - 1], given.stop]
        for parameter, (before, end) in zip(parameters, itertools.pairwise(edges), strict=False):
            self._spans[f"{name} {parameter}"].append((source, range(before + 1, end)))

    def _may_expand_to(
        self, source: _Source, at: int, test: Callable[..., bool], seen: Seen
    ) -> bool:
        """Whether this word is a macro, or a macro's parameter, that stands for such words."""
        name = f"{source.defining.get(at)} {source.word(at)}"
        name = name if name in self._spans else source.word(at)
        if name not in self._spans or (test.__name__, name) in seen:
            return False
        seen.add((test.__name__, name))
        return any(span and test(its, span, seen) for its, span in self._spans[name])

    def hides_star(self, source: _Source, at: int) -> bool:
        """Whether this word of a declaration may make it that of a pointer."""
        at += source.words[at] == "("
        return self._may_expand_to(source, at, self._has_star, set())

    def _has_star(self, source: _Source, span: range, seen: Seen) -> bool:
        inner = (at + (source.words[at] == "(") for at in _within(source, span))
        return any(
            source.word(at) == "*" or self._may_expand_to(source, at, self._has_star, seen)
            for at in inner
        )

    def hidden_literals(self, source: _Source) -> Iterator[int]:
        """The last word of each cast that a list follows only once macros are expanded."""
        for at in range(len(source.words) - 1):
            is_code = not source.directives[at] or at in source.defining
            if (
                is_code
                and self._ends_in_cast(source, range(at + 1), set())
                and self._is_list(source, range(at + 1, len(source.words)), set())
                and not _vector_literal(source, source.openings.get(at, at))
            ):
                yield at

    def _ends_in_cast(self, source: _Source, span: range, seen: Seen) -> bool:
        """OpenCL C has no pointers to functions, so brackets before a list can only be a cast."""
        at = span[-1]
        if source.words[at] == ")" and at in source.openings:
            if not _is_call(source, source.openings[at]):
                return True
            at = source.openings[at] - 1
        elif source.word(at + 1) == "(" and source.word(at) in self._called:
            return False
        return self._may_expand_to(source, at, self._ends_in_cast, seen)

    def _is_list(self, source: _Source, span: range, seen: Seen) -> bool:
        if source.words[at := span[0]] == "(":
            return self._has_comma(source, range(at + 1, source.partners.get(at, at)), seen)
        return self._may_expand_to(source, at, self._is_list, seen)

    def _has_comma(self, source: _Source, span: range, seen: Seen) -> bool:
        return any(
            source.words[at] == "," or self._may_expand_to(source, at, self._has_comma, seen)
            for at in _within(source, span)
        )


def _within(source: _Source, span: range) -> Iterator[int]:
    """Its words, stepping over what brackets hold."""
    return itertools.takewhile(lambda at: at < span.stop, source.level(span.start))


def _rewritten(
    source: _Source, at: int, members: Collection[str], macros: Macros
) -> dict[int, str]:
    word = source.words[at]
    if source.directives[at] not in ("", "#define"):
        return {}
    if word == "(":
        return _vector_literal(source, at)
    if word == "__attribute__" and _lacks_inline(source, at):
        return {at: f"inline {word}"}
    if word in ("<<", ">>"):
        return {at: f"{word} __modulo {word}"}
    if word in ("<<=", ">>="):
        return {at: f"{word} __modulo ="}
    if source.word(at - 1) == "." and SWIZZLE.fullmatch(word) and word not in members:
        is_read = source.word(at + 1) not in ASSIGNMENTS
        return {at: f"__lanes<{_lanes(word)}>(){'.value()' * is_read}"}
    if conversion := CONVERSION.fullmatch(word):
        rounding = f"'{conversion[3]}'" if conversion[3] else "0"
        return {at: f"(__convert<{conversion[1]}, {int(bool(conversion[2]))}, {rounding}>)"}
    if word.removeprefix("__") in QUALIFIERS and source.word(at - 1) != "define":
        return {at: _qualifier(source, at, macros)}
    return {}


def _vector_literal(source: _Source, at: int) -> dict[int, str]:
    """`(float4)(a, b, c, d)` loses its first brackets, or C++ would see a comma expression."""
    close = source.partners.get(at, at)
    if source.word(close + 1) != "(" or close + 1 not in source.partners or _is_call(source, at):
        return {}
    first = at + 1 + (source.word(at + 1) == "const")
    is_one_name = close in (first + 1, source.partners.get(first + 1, -2) + 1)
    if not is_one_name or not source.word(first).isidentifier():
        return {}
    end = source.partners[close + 1]
    values = itertools.takewhile(lambda each: each < end, source.level(close + 2))
    if VECTOR_TYPE.fullmatch(source.word(first)) or any(source.word(v) == "," for v in values):
        return dict.fromkeys((*range(at, first), close), " ")
    return {}


def _is_call(source: _Source, at: int) -> bool:
    """Whether this bracket belongs to the name before it."""
    before = source.word(at - 1)
    if source.directives[at] and source.word(at - 2) == "define":
        return source.positions[at] == source.positions[at - 1] + 1
    return before.isidentifier() and before not in BEFORE_AN_EXPRESSION


def _lacks_inline(source: _Source, at: int) -> bool:
    """CUDA ignores always_inline on a function that is not also declared inline."""
    is_first = source.word(at - 1) in (";", "}", END_OF_DIRECTIVE, "static")
    is_plain = source.word(at + 6) not in ("inline", "static", "kernel", "__kernel")
    return source.word(at + 3) == "always_inline" and is_first and is_plain


def _lanes(swizzle: str) -> str:
    if swizzle in HALVES:
        return HALVES[swizzle]
    digits = swizzle[1:] if swizzle[0] in "sS" else swizzle.translate(str.maketrans("xyzw", "0123"))
    return f"{len(digits)}, 0x{digits[::-1]}"


def _qualifier(source: _Source, at: int, macros: Macros) -> str:
    """CUDA marks where a variable lives, and never where a pointer points."""
    name = source.words[at].removeprefix("__")
    if name == "local":
        if _is_kernel_argument(source, at):
            return LOCAL_ARGUMENT
        return {"storage": "__shared__", "pointer": ""}.get(
            _declared(source, at, macros), UNCLEAR_LOCAL
        )
    if name == "constant":
        is_outermost = source.parents[at] is None and not source.directives[at]
        is_table = is_outermost and _declared(source, at, macros) == "storage"
        has_const = "const" in (source.word(at - 1), source.word(at + 1), source.word(at + 2))
        return "__constant__ " * is_table + "const" * (not has_const)
    return f"__{name}"


def _is_kernel_argument(source: _Source, at: int) -> bool:
    opening = source.parents[at]
    if opening is None or source.words[opening] != "(":
        return False
    for before in range(opening, -1, -1):
        word = source.words[before]
        if word in (";", "{", "}") or (word == "#" and source.directives[at]):
            break
        if word in ("kernel", "__kernel") and source.directives[before] == source.directives[at]:
            return True
    return False


def _declared(source: _Source, at: int, macros: Macros) -> str:
    """Whether the qualifier here is of "storage", of a "pointer" or parameter, or is "unclear"."""
    if source.word(at + 1) in (",", ")"):  # on its own, as a macro's argument
        return "unclear"
    stars, names, initialising, may_be_pointer = [False], [], False, False
    for each in source.level(at + 1):
        word = source.words[each]
        if word == ")":
            return "pointer"
        if word in (";", END_OF_DIRECTIVE) or (word == "{" and not initialising):
            break
        if word == ",":
            stars.append(False)
        initialising = word == "=" or (initialising and word != ",")
        if not initialising:
            stars[-1] |= word == "*" or (word == "(" and source.word(each + 1) == "*")
            may_be_pointer |= macros.hides_star(source, each)
            if word.isidentifier() and word not in ("const", "volatile", "unsigned", "struct"):
                names.append(word)
    if all(stars):
        return "pointer"
    is_whole = (len(names) > 1 and names[-1] not in TYPE_WORDS) or not source.directives[at]
    is_typedef = "typedef" in (source.word(at - 1), source.word(at - 2))
    is_storage = is_whole and not (any(stars) or may_be_pointer or is_typedef)
    return "storage" if is_storage else "unclear"
