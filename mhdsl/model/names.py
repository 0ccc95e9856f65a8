"""Which statement introduces which name, and an order in which names can be settled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeGuard

from mhdsl.errors import ModelError
from mhdsl.ir.graphs import components
from mhdsl.model.distribution_calls import process_in
from mhdsl.syntax import tree
from mhdsl.syntax.walk import name_of, nodes_in

Reference = tree.Name | tree.Index
Giving = tree.Sampling | tree.Define
USE_FACTOR = "to add a density without a new variable, write `factor logpdf(Distribution(...), expression)`"


def is_reference(node: tree.Node) -> TypeGuard[Reference]:
    return bool(name_of(node))


def references(item: object) -> Iterator[Reference]:
    """Each `x` and `x[i]`, but for those within indices."""
    skipped: set[int] = set()
    for node in nodes_in(item):
        if is_reference(node) and id(node) not in skipped:
            skipped.update(map(id, nodes_in(node)))
            yield node


def _first_references(site: tree.Sampling) -> dict[str, Reference]:
    """Of each name on the left, but for loop indices."""
    loops = (node for node in nodes_in(site) if isinstance(node, tree.For))
    counters = {name.name for loop in loops for name, _, _ in loop.ranges}
    found: dict[str, Reference] = {}
    for reference in references(site.left):
        found.setdefault(name_of(reference), reference)
    return {name: reference for name, reference in found.items() if name not in counters}


def last_written(found: list[Reference]) -> Reference | None:
    """The first, or `x[t]` if that is `x[t - 1]`."""

    def offset(index: tree.Node) -> float:
        terms = index.rest if isinstance(index, tree.Chain) else ()
        numbers = [(sign, float(term.value)) for sign, term in terms if isinstance(term, tree.Number)]
        return sum(number if sign == "+" else -number for sign, number in numbers if sign in "+-")

    same = (reference for reference in found if name_of(reference) == name_of(found[0]))
    return max(same, key=lambda reference: list(map(offset, getattr(reference, "indices", ()))), default=None)


def has_density(statement: Giving) -> bool:
    return not {"Density", "LogDensity"}.isdisjoint(_called(statement.right))


def _called(item: tree.Node) -> list[str]:
    return [node.function.name for node in nodes_in(item) if isinstance(node, tree.Call)]


def _extent(statement: Giving) -> tuple[str, ...] | None:
    """The last element that a statement covers, as text."""
    if not isinstance(statement.left, tree.Index):
        return None
    highs = {name.name: high for name, _, high in statement.over.ranges} if statement.over else {}
    indices = statement.left.indices
    ends = (i.high or i if isinstance(i, tree.Range) else highs.get(i.span.text, i) for i in indices)
    return tuple(end.span.text.replace(" ", "") for end in ends)


class Names:
    def __init__(self, statements: Sequence[tree.Statement], data: Iterable[str]) -> None:
        self.data = set(data)
        self.functions: dict[str, tree.Function] = {}
        self.givers: dict[str, list[Giving]] = defaultdict(list)  # the statements that cover each name
        self.targets: dict[int, list[Reference]] = {}  # what each of those introduces, by id
        self._free: dict[str, list[str]] = {}  # the names that each function reads from outside
        self.unknown_functions: set[str] = set()  # names that are read by calling them
        self.equations: dict[str, list[tree.Equation]] = defaultdict(list)  # the statements of each state
        for statement in statements:
            if isinstance(statement, tree.Equation):
                self.equations[statement.name].append(statement)
                self.unknown_functions.add(statement.name)
            elif isinstance(statement, tree.Function):
                self._add_function(statement)
            elif isinstance(statement, tree.Define):
                self._add_definition(statement)
            elif isinstance(statement, tree.Sampling) and process_in(statement) not in (None, "ICAR"):
                if isinstance(statement.left, tree.Call):
                    hint = (
                        f"write `{statement.left.function.name} ~ ...`, and give its inputs where it is used"
                    )
                    raise ModelError("this prior is for a whole function", statement.left.span, hint)
                self.unknown_functions.add(name_of(statement.left))
        self._close_functions()
        sites = [statement for statement in statements if isinstance(statement, tree.Sampling)]
        for site in sites:
            name = name_of(site.left)
            if is_reference(site.left) and name not in self.data and not self._restates(site, name):
                self.introduce(site, [site.left])
        for name, equations in self.equations.items():
            if name in self.data or name in self.givers or name in self.functions:
                message = f"`{name}` has a differential equation, and another meaning too"
                hint = f"rename one; an unknown initial value is `{name}(0) = start`, with `start ~ ...`"
                raise ModelError(message, equations[0].left.span, hint)
            self.givers[name] = []
        self._add_expressions([site for site in sites if not name_of(site.left)])

    def introduce(self, statement: Giving, targets: Sequence[Reference]) -> None:
        self.targets[id(statement)] = list(targets)
        for target in targets:
            self.givers[name_of(target)].append(statement)

    def _add_function(self, function: tree.Function) -> None:
        if self.functions.setdefault(function.name.name, function) is not function:
            raise ModelError(f"the function `{function.name.name}` is defined twice", function.name.span)

    def _add_definition(self, statement: tree.Define) -> None:
        name = name_of(statement.left)
        if name in self.data:
            hint = "use another name; a size that is fixed goes in the `data` line, as in `data X[N, 3]`"
            raise ModelError(f"`{name}` is data, so it cannot be defined", statement.left.span, hint)
        self.introduce(statement, [statement.left])

    def _close_functions(self) -> None:
        def called(name: str) -> list[str]:
            return [other for other in _called(self.functions[name].body) if other in self.functions]

        for name, *others in components(self.functions, called):
            function = self.functions[name]
            if others or name in called(name):
                hint = "write a recurrence with `for`: `x[t] = ... x[t - 1] ... for t in 2:T`"
                raise ModelError(f"the function `{name}` calls itself", function.name.span, hint)
            own = {parameter.name for parameter in function.parameters}
            self._free[name] = self.mentioned(function.body, own)

    def mentioned(self, item: object, hidden: Iterable[str] = ()) -> list[str]:
        """The names whose values are read. `missing(x)` does not read those of the data."""
        found: list[str] = []
        unread: set[int] = set()
        for node in nodes_in(item):
            if isinstance(node, tree.Name) and node.name not in hidden and id(node) not in unread:
                found.append(node.name)
            elif isinstance(node, tree.Call) and self._is_missing(node):
                unread.update(id(getattr(x, "base", x)) for x in node.arguments if name_of(x) in self.data)
            elif isinstance(node, tree.Call):
                called = node.function.name
                found += [called] if called in self.unknown_functions else self._free.get(called, ())
        return list(dict.fromkeys(found))

    def _is_missing(self, call: tree.Call) -> bool:
        return call.function.name == "missing" and "missing" not in self.functions

    def _restates(self, site: tree.Sampling, name: str) -> bool:
        """Whether this is a likelihood for values that `=` has already given."""
        for other in self.givers.get(name, ()):
            if isinstance(other, tree.Define):
                ours, theirs = _extent(site), _extent(other)
                everywhere = other.over is None or other.over.condition is None
                if ours is None or theirs is None or (everywhere and ours == theirs):
                    return True
        return False

    def _add_expressions(self, sites: list[tree.Sampling]) -> None:
        firsts = {id(site): _first_references(site) for site in sites}

        def unknown(site: tree.Sampling) -> list[Reference]:
            found = firsts[id(site)]
            return [found[name] for name in found if name not in self.data and name not in self.givers]

        def wanted(site: tree.Sampling) -> int:
            return len(site.left.items) if isinstance(site.left, tree.Tuple) else 1

        # `log(a) ~ ...` settles a, which leaves b as the one new variable of `b - a ~ ...`.
        waiting = None
        while len(sites) != waiting:
            waiting, earlier, sites = len(sites), sites, []
            for site in earlier:
                if len(new := unknown(site)) == wanted(site):
                    self.introduce(site, new)
                else:
                    sites.append(site)
        for site in sites:
            if new := unknown(site):
                listed = ", ".join(f"`{name_of(reference)}`" for reference in new)
                hint = "give the others a `~` or a `data` line of their own, or write one expression for each"
                message = f"the left side is not one-to-one in its new variables, {listed}"
                raise ModelError(message, site.left.span, hint)
            # Further elements of an array, as in `x[t] - x[t - 1] ~ ... for t in 2:T`.
            first = last_written(list(references(site.left)))
            if not isinstance(first, tree.Index) or wanted(site) != 1:
                continue
            if any(isinstance(other, tree.Sampling) for other in self.givers.get(name_of(first), [])):
                self.introduce(site, [first])

    def _in_equations(self, equations: Iterable[tree.Equation]) -> Iterator[str]:
        for equation in equations:
            time = [equation.time.span.text] if isinstance(equation, tree.Rate) else []
            yield from self.mentioned(
                (equation.left.indices, equation.time, equation.right, equation.over), time
            )

    @cached_property
    def _in_rates(self) -> dict[str, set[str]]:
        rates = {name: [e for e in own if isinstance(e, tree.Rate)] for name, own in self.equations.items()}
        return {name: set(self._in_equations(own)) for name, own in rates.items()}

    def needs(self, name: str) -> list[str]:
        """The names that must be known to settle this one."""
        if name in self.equations:  # a state is settled together with those whose rates read it
            readers = (other for other, read in self._in_rates.items() if name in read)
            return [
                other
                for other in (*self._in_equations(self.equations[name]), *readers)
                if other in self.givers
            ]
        found = []
        for statement in self.givers[name]:
            own = [name_of(target) for target in self.targets[id(statement)]]
            found += self.mentioned(statement.left, own) + [other for other in own if other != name]
            found += self.mentioned(statement.right, own if has_density(statement) else ())
            found += self.mentioned(statement.over)
            if isinstance(statement, tree.Sampling):
                found += self.mentioned(statement.constraints) + self.mentioned(statement.via, own)
        return [other for other in dict.fromkeys(found) if other in self.givers]
