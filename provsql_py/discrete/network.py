"""A model with named variables and states, and the answers that the SQL functions give."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from provsql_py import runtime
from provsql_py.discrete import document
from provsql_py.discrete.graph import FactorGraph
from provsql_py.errors import ImpossibleEvidence

_SHOWN_EVIDENCE = 300

Columns = tuple[list[str], list[str], list[float]]


class Queries(NamedTuple):
    """The variables asked about, and the labels of their states end to end."""

    text: str | None
    variables: Sequence[int]
    variable_column: list[str]
    state_column: list[str]


class Network:
    """A checked model. Evidence and queries are JSON; None is no evidence, or every variable."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._names, factors = document.read_model(text)
        self._ids = list(self._names.variables)
        self._graph = FactorGraph([len(states) for states in self._names.states], factors)
        self._last_queries = self._labelled(None, range(len(self._ids)))

    def check_total(self) -> None:
        """Refuse a model that no assignment satisfies, or whose total weight is out of reach."""
        if self._graph.log_partition() == -math.inf:
            raise document.invalid(
                "model.factors", "every assignment has weight zero (all-zero model)"
            )

    def log_evidence(self, evidence: str | None) -> float:
        """The log of the evidence's share of the total weight."""
        observed = self._observed(evidence)
        self.check_total()
        return self._graph.log_probability(observed)

    def marginal_columns(self, evidence: str | None, queries: str | None) -> Columns:
        """The variable, the label and the probability of each state of the queried variables."""
        asked = self._queries(queries)
        beliefs = self._graph.beliefs(asked.variables, self._observed(evidence))
        if beliefs.log_weight == -math.inf:
            self.check_total()
            raise ImpossibleEvidence(
                f"impossible evidence: {str(evidence)[:_SHOWN_EVIDENCE]} has probability zero",
                hint="To pass over such cases, keep those whose discrete_log_evidence(model, "
                "evidence) is above -Infinity.",
            )
        return asked.variable_column, asked.state_column, beliefs.probabilities.tolist()

    def posterior_report(self, evidence: str | None, queries: str | None) -> str:
        """The marginals and the probability of the evidence, with the request that gave them."""
        variables, observed = self._queries(queries).variables, self._observed(evidence)
        self.check_total()
        beliefs = self._graph.beliefs(variables, observed)
        log_evidence = self._graph.log_share(beliefs.log_weight) if observed else 0.0
        marginals = []
        if log_evidence > -math.inf:
            probabilities = iter(beliefs.probabilities.tolist())
            for variable in runtime.polling(variables):
                states = list(self._names.states[variable])
                marginals.append(
                    {
                        "variable": self._ids[variable],
                        "states": states,
                        "probabilities": [next(probabilities) for _ in states],
                    }
                )
        report = document.write(
            {
                **_outcome(log_evidence),
                "assignmentsEvaluated": beliefs.entries,
                "marginals": marginals,
            }
        )
        queries = queries or document.write(self._ids)
        request = f'"model": {self.text}, "evidence": {evidence or "{}"}, "queries": {queries}'
        return f'{{"request": {{{request}}}, {report[1:]}'

    def most_probable_report(self, evidence: str | None) -> str:
        """The most probable joint assignment, with its probability given the evidence."""
        observed = self._observed(evidence)
        self.check_total()
        report = _outcome(self._graph.log_probability(observed))
        report.update(assignment=None, probability=None, logProbability=None)
        if report["status"] == "complete":
            chosen, log_probability = self._graph.most_probable(observed)
            states = zip(self._ids, self._names.states, chosen.tolist(), strict=True)
            report.update(
                assignment={
                    name: list(labels)[state] for name, labels, state in runtime.polling(states)
                },
                probability=math.exp(log_probability),
                logProbability=log_probability,
            )
        return document.write(report)

    def _observed(self, evidence: str | None) -> dict[int, int]:
        return (
            {} if evidence is None else self._names.evidence(document.parse(evidence, "evidence"))
        )

    def _queries(self, text: str | None) -> Queries:
        if text != self._last_queries.text:
            variables: Sequence[int] = range(len(self._ids))
            if text is not None:
                variables = self._names.select(document.parse(text, "queries"), "queries")
            self._last_queries = self._labelled(text, variables)
        return self._last_queries

    def _labelled(self, text: str | None, variables: Sequence[int]) -> Queries:
        states = self._names.states
        return Queries(
            text,
            variables,
            [self._ids[variable] for variable in variables for _ in states[variable]],
            [state for variable in variables for state in states[variable]],
        )


def _outcome(log_evidence: float) -> dict[str, Any]:
    possible = log_evidence > -math.inf
    return {
        "schemaVersion": document.SCHEMA_VERSION,
        "status": "complete" if possible else "impossibleEvidence",
        "evidenceProbability": math.exp(log_evidence),
        "logEvidenceProbability": log_evidence if possible else None,
    }
