"""From a circuit over finite discrete leaves to a factor graph.

Every gate becomes a table of its values over the variables below it. A leaf is a variable. So is
a derived gate, where that hides variables or stops a table from growing: this is what keeps long
chains, and gates of many arguments, linear in size.
"""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from provsql_py import runtime
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import REDUCTIONS
from provsql_py.circuit.walking import walk
from provsql_py.discrete.builder import MAX_ENTRIES, MAX_VARIABLES, Array, Builder, Factors
from provsql_py.discrete.gate_tables import (
    MAX_TABLE,
    Axis,
    GateTable,
    TooLarge,
    ordered,
    require_small,
    states,
    union,
    varies_by_row,
)
from provsql_py.errors import Declined
from provsql_py.model.evaluation import compute
from provsql_py.model.likelihood import Term
from provsql_py.model.variables import Keys

if TYPE_CHECKING:
    from provsql_py.families.base import Family

_ONLY_ROW = np.zeros(1, np.intp)
_FEW_PARAMETERS = 256
_FOLDED = (*REDUCTIONS, "times", "plus", "log_add_exp")
_WIDE = 2048  # states past which a table first tries to shrink its arguments
_MOST_TERM_ENTRIES = 2**28


def require_finite(gate: Gate) -> None:
    """Decline a variable that plainly has infinitely many values."""
    if gate.op == "input":
        raise Declined("an uncertain row is not a random variable")
    if gate.op == "rv" and gate.continuous:
        raise Declined(f"a {gate.data.name} variable is not discrete")


class Translation:
    """The tables of the gates met so far, and the graph that they refer to."""

    def __init__(self) -> None:
        self.builder = Builder()
        self.tables: dict[Gate, GateTable] = {}  # of gates without rows
        self._keys = Keys()
        self._variables: dict[int, int] = {}  # by the key of a leaf's identity
        self._axes: dict[int, Axis] = {}
        self._uses: Counter[Gate] = Counter()
        self._suspects: list[tuple[str, int]] = []

    def copy(self) -> "Translation":
        """A translation that can meet further gates and leave this one as it is."""
        twin = copy.copy(self)
        twin.builder, twin.tables = self.builder.copy(), self.tables.copy()
        twin._variables, twin._axes = self._variables.copy(), self._axes.copy()
        twin._uses, twin._suspects = Counter(), []
        return twin

    def survey(self, roots: Sequence[Gate]) -> None:
        """Look over gates that are about to be translated, and decline at once if plainly unfit."""
        for gate in walk(roots, lambda gate: gate not in self.tables):
            require_finite(gate)
            self._uses.update(gate.args)

    def check_domains(self) -> None:
        """Decline if some leaf's parameters can leave their domain, which draws then report."""
        if self._suspects:
            names, variables = zip(*self._suspects, strict=True)
            found = self.builder.graph_with([]).marginals(variables)
            for name, probabilities in zip(names, found, strict=True):
                if probabilities[-1] > 0:
                    raise Declined(
                        f"a random parameter of {name} takes values outside the family's domain"
                    )

    def findings(self, term: Term) -> Factors:
        """A term's factors. Rows too many for one table are taken in pieces."""
        factors: Factors = []
        pending = [term]
        while pending:
            part = pending.pop()
            try:
                table = self.table(part.log)
            except TooLarge as refusal:
                per_row = refusal.entries // part.rows
                if not part.log.rows or per_row * term.rows > _MOST_TERM_ENTRIES:
                    raise
                pieces = min(part.rows, 4 * refusal.entries // MAX_TABLE)
                pending += map(part.take, np.array_split(np.arange(part.rows), pieces))
                continue
            weight = part.weight.number
            if not varies_by_row(table.scope) and table.rows == 1:
                weight = np.broadcast_to(weight, part.rows).sum()
            logs = np.fmax(table.values, -np.inf) * weight
            if logs.max() == np.inf:
                raise Declined("an observation has an infinite density")
            factors += self.builder.factors(table.scope, logs)
        return factors

    def table(self, root: Gate) -> GateTable:
        """A gate's table. Those of templates are large, and are not kept."""
        templates: dict[Gate, GateTable] = {}
        template_entries = 0
        with np.errstate(all="ignore"):
            for gate in walk([root], lambda gate: gate not in self.tables):
                runtime.poll()
                args = [(templates if arg.rows else self.tables)[arg] for arg in gate.args]
                args = [
                    table._replace(private=False)
                    if table.private and self._uses[arg] > 1
                    else table
                    for arg, table in zip(gate.args, args, strict=True)
                ]
                table = self._translate(gate, args)
                if gate.rows:
                    templates[gate] = table
                    if (template_entries := template_entries + table.values.size) > MAX_ENTRIES:
                        raise TooLarge(2 * MAX_TABLE)
                else:
                    self.tables[gate] = table
                    self.builder.charge(table.values.size)
        return (templates if root.rows else self.tables)[root]

    def variables_of(self, leaf: Gate) -> NDArray[np.int64]:
        """The variable in each row of a leaf without repeats, all of which have been met."""
        return np.array([self._variables[key] for key in self._keys.of(leaf.identity).tolist()])

    def _translate(self, gate: Gate, args: list[GateTable]) -> GateTable:
        if not args:
            values = np.asarray(compute(gate, ()))
            return GateTable((), values[None] if gate.op == "array" else values.reshape(-1))
        if gate.op == "rv":
            return self._leaf(gate, args)
        if gate.op == "plate" and varies_by_row(args[0].scope):
            if gate.data.rows > MAX_VARIABLES:
                raise Declined(f"an aggregate has more than {MAX_VARIABLES:,} rows")
            reduction = gates.intern(gate.data.op, ())
            table = self._row(args[0], 0)
            for row in range(1, gate.data.rows):
                table = self._apply(reduction, [table, self._row(args[0], row)])
            return table
        if gate.op not in _FOLDED:
            return self._apply(gate, args)
        table = args[0]
        for arg in args[1:]:
            table = self._apply(gate, [table, arg])
        return table

    def _apply(self, gate: Gate, args: list[GateTable]) -> GateTable:
        runtime.poll()
        args = self._narrowed(args)
        scope = union(args)
        require_small(scope, args, len(args) if gate.op == "vector" else 1)
        values = np.atleast_1d(compute(gate, [arg.over(scope) for arg in args]))
        table = GateTable(scope, values, any(arg.private for arg in args))
        if table.private and len(scope) > 1 and gate.op not in ("log_density", "log_interval"):
            return self.builder.compressed(table)
        return table

    def _narrowed(self, args: list[GateTable]) -> list[GateTable]:
        """The arguments, each through a variable of its own if together they grow too wide."""
        size = states(union(args))
        if size > _WIDE and all(states(arg.scope) < size for arg in args):
            return [self.builder.compressed(arg) for arg in args]
        return args

    def _row(self, table: GateTable, row: int) -> GateTable:
        """One row of a template's table."""
        variables = [axis.variables.item(row if axis.per_row else 0) for axis in table.scope]
        distinct, values = self.builder.fitted(variables, table.at_rows(np.array([row]))[..., 0])
        axes = [self._axis(variable) for variable in distinct]
        scope = ordered(axes)
        return GateTable(scope, values.transpose(list(map(axes.index, scope)))[..., None], True)

    def _axis(self, variable: int) -> Axis:
        if variable not in self._axes:
            self._axes[variable] = Axis(np.array([variable]), len(self.builder.supports[variable]))
        return self._axes[variable]

    def _leaf(self, leaf: Gate, parameters: list[GateTable]) -> GateTable:
        """The values of a leaf's variables, defining those that are met for the first time."""
        keys = self._keys.of(leaf.identity)
        if not leaf.rows:
            if (key := keys.item()) not in self._variables:
                self._variables[key] = self._define(
                    leaf, self._narrowed(parameters), _ONLY_ROW
                ).item()
            return self._table_of(self._variables[key])
        keys, first_rows, places = np.unique(keys, return_index=True, return_inverse=True)
        if len(keys) > MAX_VARIABLES:
            raise Declined(f"there are more than {MAX_VARIABLES:,} discrete variables")
        variables = np.array([self._variables.get(key, -1) for key in keys.tolist()])
        if (new := variables < 0).any():
            variables[new] = self._define(leaf, self._narrowed(parameters), first_rows[new])
            self._variables.update(zip(keys.tolist(), variables.tolist(), strict=True))
        if len(keys) == 1:
            return self._table_of(variables.item())
        supports = [self.builder.supports[variable] for variable in variables.tolist()]
        size = max(map(len, supports))
        if all(support is supports[0] for support in supports):
            values = supports[0][:, None]
        else:
            kinds = {id(support): support for support in supports}
            numbers = {kind: number for number, kind in enumerate(kinds)}
            chosen = np.array([numbers[id(support)] for support in supports])[places]
            values = np.stack([np.resize(kind, size) for kind in kinds.values()], 1)[:, chosen]
        if size == 1:
            return GateTable((), values[0])
        return GateTable((Axis(variables[places], size),), values, private=True)

    def _table_of(self, variable: int) -> GateTable:
        support = self.builder.supports[variable]
        if len(support) == 1:
            return GateTable((), support)
        return GateTable((self._axis(variable),), support[:, None], private=True)

    def _define(
        self, leaf: Gate, parameters: list[GateTable], rows: NDArray[np.intp]
    ) -> NDArray[np.int64]:
        """New variables for some rows of a leaf."""
        family, scope = leaf.data, union(parameters)
        require_small(scope, parameters)
        aligned = [GateTable(scope, table.over(scope)).at_rows(rows) for table in parameters]
        shape = len(scope), states(scope) * len(rows)
        if sum([values.size for values in aligned]) <= _FEW_PARAMETERS:
            spelled = tuple([(values.shape, values.astype(float).tobytes()) for values in aligned])
            support, logs, suspect = _repeated_law(family, spelled, *shape)
        else:
            support, logs, suspect = _law(family, aligned, *shape)
        parents = [Axis(a.variables[rows], a.size) if a.per_row else a for a in scope]
        variables = self.builder.define(parents, support, logs, len(rows)).variables
        if suspect:
            self._suspects += [(family.name, variable) for variable in variables.tolist()]
        return variables


def _law(
    family: "Family", parameters: list[NDArray[Any]], own_axis: int, settings: int
) -> tuple[Array, Array, bool]:
    """A support, its log probabilities, and whether invalid parameters lead to a last state, NaN."""
    valid = np.asarray(family.valid(*parameters))
    support = _support(family, parameters, valid)
    if (entries := settings * len(support)) > MAX_TABLE:
        raise TooLarge(entries)
    logs = family.log_density(support[:, None], *(np.expand_dims(p, own_axis) for p in parameters))
    if valid.all():
        return support, logs, False
    outside = np.where(np.expand_dims(valid, own_axis), -np.inf, 0.0)
    outside = np.broadcast_to(outside, (*logs.shape[:own_axis], 1, logs.shape[-1]))
    return np.append(support, np.nan), np.concatenate([logs, outside], own_axis), True


@cached(LRUCache(MAX_TABLE, getsizeof=lambda law: 4096 + law[1].size), key=lambda *parts: parts)
def _repeated_law(
    family: "Family",
    spelled: tuple[tuple[tuple[int, ...], bytes], ...],
    own_axis: int,
    settings: int,
) -> tuple[Array, Array, bool]:
    """The steps of a chain mostly have the same law."""
    parameters = [np.frombuffer(data).reshape(shape) for shape, data in spelled]
    return _law(family, parameters, own_axis, settings)


def _support(family: "Family", parameters: list[NDArray[Any]], valid: NDArray[np.bool_]) -> Array:
    """Every value that a leaf takes under some of these parameters."""
    for declared, values in zip(family.parameters, parameters, strict=True):
        if declared.name == "outcomes":
            return np.unique(values)
    ends = [np.broadcast_to(end, valid.shape)[valid] for end in family.support(*parameters)]
    low, high = np.ceil(ends[0].min(initial=np.inf)), np.floor(ends[1].max(initial=-np.inf))
    if high - low == np.inf:
        raise Declined(f"a {family.name} variable has infinitely many values")
    if high - low >= MAX_TABLE:
        raise Declined(f"a {family.name} variable has more than {MAX_TABLE:,} values")
    return np.arange(low, high + 1) if valid.any() else np.zeros(1)
