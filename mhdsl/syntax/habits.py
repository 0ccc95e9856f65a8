"""Forms from Stan, BUGS, R, Python and print, and how each is written here.

They are looked for only in a statement that has failed to parse. The first that matches is reported.
"""

from __future__ import annotations

from typing import NamedTuple

from mhdsl.syntax.tree import KEYWORDS, OPERATOR_WORDS


class Habit(NamedTuple):
    pattern: str  # the carets go under the first group
    message: str
    hint: str


STAN_TYPES = (
    r"int|real|vector|row_vector|matrix|array|simplex|ordered|positive_ordered|\w+_matrix|cholesky_\w+"
)
STAN_BLOCKS = r"(?:transformed\s+)?(?:data|parameters)|model|functions|generated\s+quantities"

HABITS = (
    Habit(r"^(//|/\*)", "comments start with `#`", "write `# ...`"),
    Habit(
        rf"^((?:{STAN_BLOCKS})\s*(?:\{{|$))(?<!^data)",
        "a model has no blocks",
        "declare inputs with `data y[N]`; any other name with a `~` is a parameter",
    ),
    Habit(
        r"^(with\s|import\s|from\s+[\w.]+\s+import|library\()",
        "a model file holds statements of the model only, not Python or R",
        "write one statement a line, as in `mu ~ Normal(0, 1)`",
    ),
    Habit(
        r"\b((?:pm|pymc|numpyro|pyro|dist|tfd|stats)\.\w+)",
        "distributions are written with `~`, and with no prefix or quoted name",
        "write `x ~ Normal(0, 1)`; for observed values, add `data x[N]`",
    ),
    Habit(r"\b((?:np|numpy|math|jnp|pt|torch)\.)\w", "functions have no prefix", "write `exp(x)`"),
    Habit(
        rf"^({STAN_TYPES})\s*(?:<\s*(?:lower|upper|offset|multiplier)|(?:\[[^~]*\]\s*|\s)(?!for\b)\w)",
        "variables are not declared with a type",
        "write `data y[N]` for an input, and `sigma ~ Normal(0, 1) positive` for a parameter",
    ),
    Habit(
        r"(<\s*(?:lower|upper)\s*=)",
        "bounds go after the distribution",
        "write `sigma ~ Normal(0, 1) positive` or `... in (low, high)`; add `restricted` for Stan's density",
    ),
    Habit(
        rf"^({'|'.join(KEYWORDS + OPERATOR_WORDS)})\s*(?:\[[^~=]*\]\s*)?[~=]",
        "this word is reserved, and cannot name a variable",
        "choose another name",
    ),
    Habit(
        r"^(for|while)\b",
        "a loop goes at the end of its statement",
        "write `y[i] ~ Normal(mu[i], s) for i in 1:N`",
    ),
    Habit(
        r"^(if|else)\b",
        "there is no `if` statement",
        "write `where(condition, a, b)`, or `... for i in 1:N if CONDITION`",
    ),
    Habit(r"^(target\s*\+=)", "there is no `target +=`", "write `factor EXPRESSION`"),
    Habit(r"\)\s*([-*/]=)", "a state jumps only by `+=`", "to take an amount away, write `+= -amount`"),
    Habit(
        r"[^)\s]\s*([-+*/]=)",
        "a name is defined once, and cannot be updated",
        "write `sum(x[k] for k in 1:K)`",
    ),
    Habit(r"^[^~=]*?(<<?-|:=)", "names are defined with `=`", "write `m = a + b * x`"),
    Habit(
        r"~.*\)\s*(I\s*\([^)]*\))",
        "censoring is written as a condition",
        "write `right_censored if CONDITION` after the distribution; to bound a prior, `in (low, high)`",
    ),
    Habit(
        r"~.*\)\s*(T\s*[\[(][^\])]*[\])])",
        "truncation is written as a constraint",
        "write `positive` or `in (low, high)` after the distribution; an end may be `inf`",
    ),
    Habit(r"(%\*%)", "the matrix product is `@`", "write `X @ b`"),
    Habit(r"(%/%|%%?)", "there is no `%`", "write `mod(a, b)` or `floor(a / b)`; 5% is `0.05`"),
    Habit(r"(?<![\s(][0-9])(\.[*/^])", "`*`, `/` and `^` are element-wise already", "remove the dot"),
    Habit(r"(//|/\*)", "comments start with `#`, and division is `/`", "write `# ...` for a comment"),
    Habit(r"(&&?)", "conditions are joined with `and`", "write `a > 0 and b > 0`"),
    Habit(
        r"\w_l[pc]c?[dm]f\([^|]*(\|)",
        "there is no `|` in a call",
        "write `logpdf(Normal(mu, s), y)`; for `_lcdf` and `_lccdf`, `logcdf` and `logccdf`",
    ),
    Habit(
        r"~(?:.*\+)?\s*\([^()|]*(\|\|?)[\w\s:/]+\)\s*(?:\+|$)",
        "a model is not a formula: group effects are a vector with a prior",
        "for `(1 | g)`, write `data g[N] in J` and `u[1:J] ~ Normal(0, tau)`, and add `u[g]` to the mean",
    ),
    Habit(
        r"^\w+\s*(\|)\s*\w+\(.*~",
        "a model is not a formula: trials, weights, censoring and bounds go on the right of `~`",
        "write `y ~ Binomial(n, p)`, or end with `weighted (w)`, `right_censored if c == 1` or `in (0, 10)`",
    ),
    Habit(r"(\|\|?)", "there is no `|`", "write `a or b` for either condition, and `abs(x)` for a magnitude"),
    Habit(r"(!)(?!=)", "there is no `!`", "write `not x`, or `lgamma(n + 1)` for a log factorial"),
    Habit(r"(\?|\belse\b)", "a choice of values is written with `where`", "write `where(condition, a, b)`"),
    Habit(r"\w(\.T)\b", "there is no `.T`", "write `transpose(X)`"),
    Habit(
        r"\b([^\W\d]\w*[.$]\w[\w.]*)",
        "a name cannot contain `.` or `$`",
        'use `_`; to read such a column, write `data x_y[N] from "x.y"`',
    ),
    Habit(r"(;)\s*$", "a statement ends with its line, not with `;`", "remove the `;`"),
    Habit(r"(;)", "there is no `;`", "write one statement a line, and a matrix as `[[1, 0], [0, 1]]`"),
    Habit(r"([{}])", "there are no braces", "group with `( )`, and write one statement a line"),
    Habit(r"\bin\s+(range\s*\(|seq\w*\s*\()", "a range is written `low:high`", "write `for i in 1:N`"),
    Habit(
        r"~.*\)\s*in\s*(\[)",
        "an interval is written in round brackets",
        "write `in (low, high)`; for integers it includes both ends",
    ),
    Habit(
        r"\w(\[\s*,|\[\s*\]|\[[^\]]*,\s*\])", "an index is left empty", "write `:` for all of it: `X[i, :]`"
    ),
    Habit(r"^def\b[^=]*\)\s*(:)", "a function is one expression after `=`", "write `def f(x) = x^2`"),
    Habit(
        r"\bMixture\(.*\)\s*(for)\b.*\)",
        "a Mixture lists its components one by one",
        "for K of one kind, write `z[1:N] ~ Categorical(w)` and `y ~ Normal(m[z], s[z])`; z is summed out",
    ),
    Habit(r"(\\)\s*$", "a line goes on only while a bracket is open", "put the expression in `( )`"),
)

# Characters that word processors and papers use, and what to type for them.
TYPED_AS = {
    **dict.fromkeys("“”„«»", '"'),
    **dict.fromkeys("‘’′`", "'"),
    **dict.fromkeys("−–—‐", "-"),
    **dict.fromkeys("×·⋅∗", "*"),
    **dict.fromkeys("∼˜～", "~"),
    **{digit: f"^{power}" for power, digit in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    "÷": "/",
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "∞": "inf",
    "∈": "in",
    "√": "sqrt(...)",
    "←": "=",
    "（": "(",
    "）": ")",
    "，": ",",
}
