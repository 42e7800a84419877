"""Escape any text for LaTeX. The result compiles under pdfLaTeX with no package, and under LuaLaTeX and XeLaTeX."""

import re
import unicodedata

# LaTeX has no command for a Greek letter that looks like a Latin one.
GREEK_LOWERCASE = r"""\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o \pi
    \rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega"""
GREEK_UPPERCASE = r"A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P \Sigma T \Upsilon \Phi X \Psi \Omega"
MATH_SYMBOLS = r"\pm \leq \geq \neq \approx \infty \ell \nabla \partial \surd \epsilon \phi -"
T1_CHARACTERS = "«»‹›‚„ÐÞðþĄąĐđĘęĮįŊŋŲųǪǫ˛"  # noqa: RUF001
"""pdfLaTeX defines these, but its default font encoding lacks them."""
ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # After the `\\` that ends a row, LaTeX would parse a bare [ or * as its argument.
    **{char: f"{{{char}}}" for char in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{char: f"${name}$" for char, name in zip("αβγδεζηθικλμνξοπρςστυφχψω", GREEK_LOWERCASE.split(), strict=True)},
    **{
        char: rf"$\mathrm{{{name}}}$" if len(name) == 1 else f"${name}$"
        for char, name in zip("ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ", GREEK_UPPERCASE.split(), strict=True)
    },
    **{char: f"${name}$" for char, name in zip("±≤≥≠≈∞ℓ∇∂√ϵϕ−", MATH_SYMBOLS.split(), strict=True)},  # noqa: RUF001
    **{char: rf"{{\ifdefined\Umathchar\else\fontencoding{{T1}}\selectfont\fi {char}}}" for char in T1_CHARACTERS},
}
FALLBACK_COMMAND = r"\unicodechar"
FALLBACK_DEFINITION = (
    r"\providecommand{\unicodechar}[2]"
    r"{\ifdefined\Umathchar#1\else\ifcsname u8:\detokenize{#1}\endcsname#1\else{[U+#2]}\fi\fi}"
)
"""It prints the character, or its code point if pdfLaTeX has no definition for it."""


def escape_latex(text: str) -> str:
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"-(?=-)", "-{}", escaped)


def add_definitions(code: str) -> str:
    """Prepend what the escaped text in `code` needs."""
    return f"{FALLBACK_DEFINITION}\n{code}" if FALLBACK_COMMAND in code else code


def _escape_character(char: str) -> str:
    if char in ESCAPES:
        return ESCAPES[char]
    return char if ord(char) <= 0xFF else f"{FALLBACK_COMMAND}{{{char}}}{{{ord(char):04X}}}"
