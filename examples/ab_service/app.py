"""An A/B testing service. Each arm's conversion rate is a column, and the database infers it."""

from flask import Flask, abort, request
from models import Arm, Visit, engine
from sqlalchemy import insert, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import sessionmaker

from provsql_py.integrations.sqlalchemy import func

app = Flask(__name__)
Session = sessionmaker(engine)


@app.put("/<experiment>/arms/<name>")
def add_arm(experiment: str, name: str):
    """A new arm, whose rate has a uniform prior."""
    with Session.begin() as session:
        if not session.get(Arm, (experiment, name)):
            session.add(Arm(experiment=experiment, name=name, rate=func.beta(1, 1)))
    return "", 204


@app.post("/<experiment>/arms/<name>/visits")
def record(experiment: str, name: str):
    """The body lists whether each visit converted: [true, false, false]."""
    outcomes = request.get_json()
    if not isinstance(outcomes, list) or {type(outcome) for outcome in outcomes} != {bool}:
        abort(400, "send a list of true and false")
    rows = [{"experiment": experiment, "arm": name, "converted": each} for each in outcomes]
    try:
        with Session.begin() as session:
            session.execute(insert(Visit), rows)
    except IntegrityError:
        abort(404, "no such arm")
    return "", 204


@app.get("/<experiment>")
def report(experiment: str):
    """Each arm's rate, its chance to be the best, and the rate lost by choosing it."""
    visits = select(func.and_agg(func.observe(func.bernoulli(Arm.rate), Visit.converted)))
    visits = visits.where(Visit.experiment == Arm.experiment, Visit.arm == Arm.name)
    posteriors = select(Arm.name, Arm.rate.given(visits)).where(Arm.experiment == experiment)
    with Session.begin() as session:
        arms = dict(session.execute(posteriors).all()) or abort(404, "no such experiment")
        rates = list(arms.values())
        contest = select(func.probability_best(rates), func.expected_loss(rates))
        chances, losses = session.execute(contest).one()
        means = session.execute(select(*map(func.expected, rates))).one()
    return {
        name: {"rate": mean, "chance_to_be_best": chance, "expected_loss": loss}
        for name, mean, chance, loss in zip(arms, means, chances, losses, strict=True)
    }
