"""Which of the supplied columns each declaration means."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass

from mhdsl.data.columns import Column, Supply, Wanted, quote, some, tidy
from mhdsl.errors import DataError, did_you_mean
from mhdsl.syntax import tree


@dataclass(frozen=True)
class Offer:
    """What one supply has for one declaration."""

    supply: Supply
    columns: Sequence[Column]
    is_matrix: bool  # the columns stand side by side
    key: Column | None = None  # the labels that `by` joins on
    index: Column | None = None  # the labels that a series carries


def headers_for(declaration: tree.Data) -> list[str]:
    stated = declaration.columns
    if stated is None:
        return [declaration.name.name]
    items = stated.items if isinstance(stated, tree.List) else (stated,)
    return [tidy(item.value) for item in items if isinstance(item, tree.Text)]


def first_size(declaration: tree.Data) -> str | None:
    return declaration.shape[0].span.text if declaration.shape else None


def wanted_by(declarations: Sequence[tree.Data]) -> Wanted:
    keys = {item.by.name.casefold() for item in declarations if item.by}
    headers = {header.casefold() for item in declarations for header in headers_for(item)}
    # A column `in 5` holds positions.
    grouping = [item for item in declarations if item.labels or isinstance(item.group, tree.Name)]
    labels = {header.casefold() for item in grouping for header in headers_for(item)}
    stated = {node.value for item in grouping for node in item.labels or () if isinstance(node, tree.Text)}
    return Wanted(headers | keys, labels | keys, stated)


class Catalogue:
    def __init__(self, supplies: list[Supply], declarations: Sequence[tree.Data], sizes: Set[str]) -> None:
        self.supplies, self.sizes = supplies, sizes
        self.declarations = {declaration.name.name: declaration for declaration in declarations}
        self.wanted = {header for item in declarations for header in headers_for(item)}
        self.wanted |= {item.by.name for item in declarations if item.by}
        self._folded: dict[Supply, dict[str, list[Column]]] = {supply: {} for supply in supplies}
        for supply in supplies:
            for column in supply.columns:
                self._folded[supply].setdefault(column.header.casefold(), []).append(column)

    def exact(self, supply: Supply, header: str) -> list[Column]:
        return [column for column in self._in_any_case(supply, header) if column.header == header]

    def _in_any_case(self, supply: Supply, header: str) -> list[Column]:
        return self._folded[supply].get(header.casefold(), [])

    def offers(self, declaration: tree.Data) -> list[Offer]:
        """Every supply's version of a declared name. They must all turn out to agree."""
        headers = headers_for(declaration)
        supplies = [supply for supply in self.supplies if self._has(supply, declaration)]
        if len(supplies) > 1:
            supplies = self._without_lookup_tables(declaration, supplies)
            supplies = [s for s in supplies if all(self.exact(s, header) for header in headers)] or supplies
        return [self._offer(supply, declaration) for supply in supplies]

    def absent(self, declaration: tree.Data) -> DataError:
        name, headers = declaration.name.name, headers_for(declaration)
        lacking = [h for h in headers if not any(self._matches(supply, h) for supply in self.supplies)]
        if not lacking:
            return DataError(f"the columns of `{name}` must all come from one table", declaration.span)
        offered = list(dict.fromkeys(column.header for supply in self.supplies for column in supply.columns))
        message = f"the data has no `{name}`"
        if declaration.columns:
            message = f"the data has no column {quote(lacking[0])}, for `{name}`"
        if offered:
            message += f"; it has {some(offered, 12)}"
        free = [header for header in offered if header not in self.wanted and header not in self.sizes]
        longer = [h for h in free if not h.isidentifier() and h.casefold().startswith(lacking[0].casefold())]
        how = "add that column" if declaration.shape else f"supply it in a file, or as in --data {name}=10"
        hint = did_you_mean(lacking[0], free) or how
        if longer and not declaration.columns:
            hint = f"to read that column, write `data {declaration.span.text} from {quote(longer[0])}`"
        elif offered and all(header[:1] in "0123456789-." for header in offered):
            hint = "the first row of a table must name its columns"
        return DataError(message, declaration.span, hint)

    def _matches(self, supply: Supply, header: str) -> list[Column]:
        """Exact matches, or else those in another case that no other declaration or size claims."""
        if (exact := self.exact(supply, header)) or header in self.sizes:
            return exact
        claimed = self.wanted if supply.origin.is_table else {*self.wanted, *self.sizes}
        return [column for column in self._in_any_case(supply, header) if column.header not in claimed]

    def _has(self, supply: Supply, declaration: tree.Data) -> bool:
        return all(self._matches(supply, header) for header in headers_for(declaration))

    def _one(self, supply: Supply, header: str, at: tree.Node) -> Column:
        first, *others = self._matches(supply, header)
        if others and first.header == others[0].header:
            message = f"{supply.origin} has {len(others) + 1} columns named {quote(first.header)}"
            raise DataError(message, at.span, "rename or remove all but one")
        if others:
            raise DataError(
                f"`{header}` could be {quote(first.header)} or {quote(others[0].header)} in {supply.origin}, "
                "which differ only in case",
                at.span,
                f"use the exact name, or add `from {quote(first.header)}`",
            )
        return first

    def _without_lookup_tables(self, declaration: tree.Data, supplies: list[Supply]) -> list[Supply]:
        """A key column is also in the tables that are joined on it, where it lists groups, not rows."""
        everything = self.declarations.values()
        joined = [other for other in everything if other.by and other.by.name == declaration.name.name]
        if not joined or declaration.by:
            return supplies
        others = (other for other in everything if other is not declaration and not other.by)
        beside = [other for other in others if first_size(other) == first_size(declaration)]
        return (
            [supply for supply in supplies if any(self._has(supply, other) for other in beside)]
            or [supply for supply in supplies if not any(self._has(supply, other) for other in joined)]
            or supplies
        )

    def _offer(self, supply: Supply, declaration: tree.Data) -> Offer:
        columns = [self._one(supply, header, declaration) for header in headers_for(declaration)]
        first, key = columns[0], None
        if declaration.by:
            key = self._key(supply, declaration, declaration.by, first)
        elif first.keys and not first.keys[0].header:
            raise DataError(
                f"`{declaration.name.name}` is a mapping from labels to values, whose order means nothing",
                declaration.span,
                "give a list (from pandas, `orient='list'` or `'records'`), or join it to a group with `by`",
            )
        index = first.keys[0] if len(first.keys) == 1 else None
        is_list = isinstance(declaration.columns, tree.List)
        if is_list or first.parts is None:
            return Offer(supply, columns, is_list, key, index)
        return Offer(supply, first.parts, True, key, index)

    def _key(self, supply: Supply, declaration: tree.Data, by: tree.Name, values: Column) -> Column:
        headers = [by.name]
        if by.name in self.declarations:
            headers += headers_for(self.declarations[by.name])
        for key in values.keys:
            if key.header.casefold() in ("", *map(str.casefold, headers)):
                return key
        beside = next((self._one(supply, h, by) for h in reversed(headers) if self._matches(supply, h)), None)
        own = (key for key in values.keys if _labels_its_values(declaration.name.name, key, beside))
        if found := next(own, beside):
            return found
        raise DataError(
            f"{supply.origin} has `{declaration.name.name}`, but no `{by.name}` to join it on",
            by.span,
            f"add a column `{by.name}` beside it",
        )


def _labels_its_values(name: str, index: Column, beside: Column | None) -> bool:
    """Whether an index with another name lists the groups, or only numbers the rows `beside` it."""
    own = index.cells.tolist()
    counts = own == list(range(len(own)))
    groups = beside.cells.tolist() if beside else []
    if beside is None or len(groups) != len(own):
        return not counts
    if any(key.cells.tolist() == own for key in beside.keys):  # two columns of one frame
        return False
    if counts and own != groups and set(own) == set(groups):
        raise DataError(
            f"the index of `{name}` counts from 0, so it may be the labels of `{beside.header}` or its rows",
            hint=f'for labels, give `{name}.rename_axis("{beside.header}")`; for rows, `list({name})`',
        )
    # Where a group has several rows, the join checks that they agree.
    is_shared_text = any(isinstance(label, str) for label in set(own) & set(groups))
    return not counts and (is_shared_text or len(set(groups)) == len(groups))
