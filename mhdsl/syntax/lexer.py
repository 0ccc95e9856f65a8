"""A Pygments lexer for model files."""

from __future__ import annotations

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups, default, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from mhdsl.syntax.tree import CONSTANTS, KEYWORDS, OPERATOR_WORDS

NAME = r"[^\W\d]\w*"
# After a complete expression any other word is a keyword, such as `positive`; elsewhere it is a name.
CONTEXTUAL = rf"(?!(?:{'|'.join(KEYWORDS + OPERATOR_WORDS)})\b){NAME}"


class MhdslLexer(RegexLexer):  # type: ignore[misc]  # Pygments has no types
    name = "mhdsl"
    aliases = ("mhdsl", "mh")
    filenames = ("*.mh",)
    mimetypes = ("text/x-mhdsl",)

    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (r"#.*", Comment.Single),
            (r"[\s\ufeff]+", Whitespace),
            (r'"[^"\n]*"' r"|(?<![^\s(\[,=])'[^'\n]*'", String, "after value"),
            (r"(\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d+)?", Number, "after value"),
            (words(KEYWORDS, suffix=r"\b"), Keyword),
            (words(OPERATOR_WORDS, suffix=r"\b"), Operator.Word),
            (words(CONSTANTS, suffix=r"\b"), Keyword.Constant, "after value"),
            (r"[A-Z]\w*(?=\()", Name.Class),
            (NAME + r"(?=\()", Name.Function),
            (NAME, Name, "after value"),
            (r"\*\*|[<>=!+]=|[-+*/^@~=<>']", Operator),
            (r"[)\]]", Punctuation, "after value"),
            (r"[(\[,:]", Punctuation),
        ],
        "after value": [
            (rf"([ \t]+)({CONTEXTUAL})\b", bygroups(Whitespace, Keyword.Type)),
            default("#pop"),
        ],
    }
