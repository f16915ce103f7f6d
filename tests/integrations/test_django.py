"""Django against a live server, on a schema that makemigrations wrote."""

import io
import pickle
import sys
from decimal import Decimal

import django
import numpy as np
import pytest
from django.conf import settings
from django.core.exceptions import FieldError, ValidationError
from django.core.management import call_command
from django.db import connection, models, transaction
from django.db.models import Count, F, Q, Value, Window
from django.forms import modelform_factory
from django.test.utils import CaptureQueriesContext
from psycopg.conninfo import conninfo_to_dict
from scipy import stats

from provsql_py.integrations import Event, ProvsqlWarning, RandomVariable
from provsql_py.integrations import django as pq

CONTRIB = ["admin", "auth", "contenttypes", "messages", "postgres", "sessions"]
FIRST_MIGRATION = """
from django.db import migrations
from provsql_py.integrations.django import ProvsqlExtension

class Migration(migrations.Migration):
    operations = [ProvsqlExtension()]
"""


@pytest.fixture(scope="module")
def shop(module_db, tmp_path_factory):
    module_db.execute("DROP EXTENSION plpython3u CASCADE")
    folder = tmp_path_factory.mktemp("django") / "shop_migrations"
    folder.mkdir()
    (folder / "__init__.py").touch()
    (folder / "0001_provsql.py").write_text(FIRST_MIGRATION)
    sys.path.append(str(folder.parent))
    options = conninfo_to_dict(module_db.dsn)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
    settings.configure(
        DATABASES={"default": database | {"OPTIONS": options}},
        INSTALLED_APPS=["shop", *(f"django.contrib.{name}" for name in CONTRIB)],
        MIGRATION_MODULES={"shop": "shop_migrations"},
        DEFAULT_AUTO_FIELD="django.db.models.AutoField",
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
        ],
        TEMPLATES=[
            {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
        ],
        ROOT_URLCONF="shop.urls",
        SECRET_KEY="tests",
        STATIC_URL="/static/",
        ALLOWED_HOSTS=["testserver"],
    )
    django.setup()
    call_command("makemigrations", "shop", verbosity=0)
    call_command("migrate", verbosity=0)
    yield sys.modules["shop.models"]
    connection.close()


@pytest.fixture(autouse=True)
def rolled_back(shop):
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


@pytest.fixture
def readings(shop):
    shop.Reading.objects.create(value=pq.Normal(2.5, 0.5))
    return shop.Reading.objects


@pytest.fixture
def visits(shop):
    outcomes = {"a": [True, False, False, None], "b": [True, True]}
    shop.Visit.objects.bulk_create(
        shop.Visit(variant=variant, converted=converted)
        for variant, column in outcomes.items()
        for converted in column
    )
    return shop.Visit.objects


def ask(rows, expression):
    return rows.values_list(expression, flat=True).get()


def test_migrations_are_complete_and_reversible(shop):
    call_command("makemigrations", "shop", check=True, verbosity=0)
    assert shop.Sensor.objects.create().gain == RandomVariable("1")
    assert ask(shop.Sensor.objects, pq.Variance("bias")) == 4
    call_command("migrate", "shop", "zero", verbosity=0)
    with connection.cursor() as cursor:
        assert cursor.execute("SELECT to_regtype('provsql.event')").fetchone() == (None,)


@pytest.mark.parametrize("name", ["rate", F("variant")])
def test_a_posterior_for_each_group(visits, name):
    rate = pq.Beta(1, 1, name=name)
    evidence = pq.AndAgg(pq.Observe(pq.Bernoulli(rate), "converted"))
    groups = visits.values("variant").annotate(
        visits=Count("id"),
        mean=pq.Expected(rate, evidence),
        next=pq.Expected(pq.Bernoulli(rate), evidence),
    )
    assert list(groups.order_by("-mean").values_list("variant", "visits", "mean", "next")) == [
        ("b", 2, pytest.approx(3 / 4), pytest.approx(3 / 4)),
        ("a", 4, pytest.approx(2 / 5), pytest.approx(2 / 5)),
    ]
    assert [group["variant"] for group in groups.filter(mean__lt=0.5)] == ["a"]


def test_aggregates(visits):
    rate = pq.Beta(1, 1, name="rate")
    seen = pq.Observe(pq.Bernoulli(rate), "converted")
    answers = visits.aggregate(
        all=pq.Expected(rate, pq.AndAgg(seen)),
        only_b=pq.Expected(rate.given(pq.AndAgg(seen, filter=Q(variant="b")))),
        total=pq.Expected(pq.Sum(rate)),
    )
    assert answers == pytest.approx({"all": 4 / 7, "only_b": 3 / 4, "total": 3})
    for nothing in (visits.filter(variant="c"), visits.none(), visits.filter(id__in=[])):
        assert nothing.aggregate(mean=pq.Expected(rate, pq.AndAgg(seen))) == {"mean": 0.5}
    assert visits.none().aggregate(total=pq.Sum(rate, default=0)) == {"total": RandomVariable("0")}
    running = pq.Expected(rate, Window(pq.AndAgg(seen), order_by="id"))
    assert list(visits.values_list(running, flat=True)[:2]) == pytest.approx([2 / 3, 1 / 2])
    summaries = visits.values("variant").annotate(row=pq.Summary(pq.AndAgg(seen)))
    assert [group["row"].mean for group in summaries.order_by("variant")] == pytest.approx(
        [2 / 5, 3 / 4]
    )


def test_operators(readings):
    x, law = pq.Uncertain("value"), stats.norm(2.5, 0.5)
    assert ask(readings, pq.Expected(1 - (x + "datum") * 2 / 4)) == -1.75
    assert ask(readings, pq.Expected(-(x**2))) == pytest.approx(-6.5)
    assert ask(readings, pq.Expected(pq.Uncertain("datum") * x)) == 7.5
    for event, truth in [
        (x.gt(2), law.sf(2)),
        (x.ge(2) & x.lt("datum"), law.cdf(3) - law.cdf(2)),
        (~(x.le(2) | x.gt(3)), law.cdf(3) - law.cdf(2)),
        (x.gt(3).given(x.gt(2)), law.sf(3) / law.sf(2)),
    ]:
        assert isinstance(ask(readings, event), Event)
        assert ask(readings, pq.Probability(event)) == pytest.approx(truth)
    readings.update(value=x * 2)
    assert ask(readings, pq.Expected("value")) == 5


def test_arguments(readings):
    for number in (2, 2**70, Decimal(2), np.float32(2), np.int64(2), Value(2)):
        truth = float(getattr(number, "value", number))
        assert ask(readings, pq.Expected(pq.Normal(number, sigma="datum"))) == truth
    x = readings.get().value
    assert ask(readings, pq.Expected(pq.Dot(["value", x, 0.5], [1, 1, "datum"]))) == 6.5
    evidence = pq.ObserveAll(pq.Normal(x, 0.5), np.array([1, 1]))
    assert ask(readings, pq.Expected(x, ev=evidence)) == pytest.approx(1.5)
    assert ask(readings, pq.Expected(x, None)) == 2.5
    assert ask(readings, pq.Support("value")).hi == np.inf
    assert ask(readings, pq.ProbabilityBest(["value", pq.Normal(2.5, 1)])) == pytest.approx(
        [0.5] * 2
    )
    proposal = pq.ProposalOnly(names=["other"], p=pq.ProposalPrior())
    assert ask(readings, pq.ProposalVerified(proposal)) is True
    fitted = pq.Fit(evidence, method="importance")
    assert "importance" in ask(readings, pq.Diagnostics(fitted)).method
    shares = ask(readings, pq.Dirichlet([1, 3.0]))
    assert [type(share) for share in shares] == [RandomVariable] * 2


def test_an_unnamed_variable_used_twice_is_refused(readings):
    x = pq.Normal(0, 1)
    with pytest.raises(ValueError, match="name="):
        readings.aggregate(mean=pq.Expected(x, pq.AndAgg(pq.Observe(pq.Normal(x, 1), "datum"))))
    with pytest.raises(ValueError, match="name="):
        readings.annotate(x=x, nothing=pq.Uncertain("x") - "x")
    with pytest.warns(ProvsqlWarning, match="prior"):
        ask(readings, pq.Expected(x, pq.Observe(pq.Normal(0, 1), "datum")))


def test_writing_and_finding_by_identity(shop, readings):
    x = readings.get().value
    rows = [shop.Reading(value=x, alarm=True), shop.Reading(value=1), shop.Reading()]
    readings.bulk_create(rows)
    assert readings.filter(value=x).count() == 2
    assert readings.exclude(value=x).count() == 2
    assert readings.filter(value__in=[x, 1, None]).count() == 3
    assert readings.filter(value__in=readings.filter(alarm=True).values("value")).count() == 2
    assert readings.filter(value__in=[F("value"), x]).count() == 3
    assert readings.filter(value=None).count() == 1
    assert readings.values("value").distinct().order_by("value").count() == 3
    assert readings.get_or_create(value=1.0) == (rows[1], False)
    likely = readings.alias(p=pq.Probability(pq.Uncertain("value").gt(2))).filter(p__gt=0.8)
    assert likely.count() == 2
    with pytest.raises(FieldError, match="Probability"):
        readings.filter(value__gt=2)
    rows[1].value, rows[2].value, rows[2].shares = None, x, [x, 2]
    readings.bulk_update(rows, ["value", "shares"])
    rows[2].refresh_from_db()
    assert (rows[2].value, rows[2].shares) == (x, [x, RandomVariable("2")])
    readings.bulk_create(shop.Reading(value=pq.Normal(0, 1)) for _ in range(3))
    assert readings.values("value").distinct().count() == 5


def test_pickling(readings):
    query = readings.annotate(mean=pq.Expected(pq.Uncertain("value") + pq.Normal(1, 1)))
    again = pickle.loads(pickle.dumps(query))
    assert again[0].value == query[0].value
    assert again.all().get().mean == 3.5


def test_forms(shop, readings):
    form_class = modelform_factory(shop.Reading, fields=["value", "alarm", "shares"])
    blank = form_class({}).save()
    blank.full_clean()
    assert readings.filter(pk=blank.pk, value__isnull=True, alarm__isnull=True).exists()

    made = form_class(
        {"value": "normal(4, 0.5)", "alarm": "true", "shares": "1; beta(1, 2)"}
    ).save()
    assert ask(readings.filter(pk=made.pk), pq.Expected("value")) == 4
    shown = {field.name: field.value() for field in form_class(instance=made)}
    again = form_class({name: str(value) for name, value in shown.items()}, instance=made)
    assert again.is_valid()
    assert again.changed_data == []

    for field, text in [
        ("value", "normal(0, -1)"),
        ("value", "normal(0)"),
        ("value", "normal(,)"),
        ("value", "hello"),
        ("value", "one()"),
        ("value", "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d"),
        ("value", "{"),
        ("alarm", "2.5"),
    ]:
        assert list(form_class({field: text}).errors) == [field]
    with pytest.raises(ValidationError, match="well-formed"):
        shop.Reading(value="hello").full_clean()
    with pytest.raises(ValidationError, match="already exists"):
        shop.Sensor(bias=shop.Sensor.objects.create().bias).full_clean()


def test_admin(shop, readings):
    from django.contrib.auth.models import User
    from django.test import Client

    client = Client()
    client.force_login(User.objects.create(username="a", is_staff=True, is_superuser=True))
    readings.update(alarm=pq.Uncertain("value").gt(2))
    reading, blank = readings.get(), readings.create()
    for page in ("?o=2", f"{reading.pk}/change/"):
        assert reading.alarm.text in client.get(f"/admin/shop/reading/{page}").text
    page = f"/admin/shop/reading/{blank.pk}/change/"
    assert client.get(page).status_code == 200
    assert client.post(page, {"datum": 1, "value": "2.5"}).status_code == 302
    assert readings.get(pk=blank.pk).value == RandomVariable("2.5")


@pytest.mark.parametrize("form", ["json", "xml"])
def test_dumped_data_loads_without_the_circuit_table(readings, tmp_path, form):
    x, data = readings.get().value, np.linspace(0, 2, 5000)
    readings.update(alarm=pq.ObserveAll(pq.Normal(x, 0.5), data), shares=[x, 1])
    readings.create()
    call_command("dumpdata", "shop", format=form, stdout=(output := io.StringIO()))
    (fixture := tmp_path / f"shop.{form}").write_text(output.getvalue())
    with connection.cursor() as cursor:
        assert cursor.execute("DELETE FROM provsql.gate").rowcount
    readings.all().delete()
    call_command("loaddata", fixture, verbosity=0)
    rows = readings.order_by("id").values_list("value", "shares", pq.Expected("value", "alarm"))
    assert list(rows) == [
        (x, [x, RandomVariable("1")], pytest.approx(5002.5 / 5001)),
        (None, None, None),
    ]


def test_bulk_create_sends_an_array_for_each_column(shop):
    class Pair(models.Model):
        value = pq.RandomVariableField(null=True)
        holds = pq.EventField()

        class Meta:
            app_label = "unmigrated"

    with connection.schema_editor() as editor:
        editor.create_model(Pair)
    awkward = RandomVariable('normal(0,1)@a "b" \\ {c}')
    rows = [Pair(value=value, holds=value is None) for value in (awkward, 2.5, None)]
    with CaptureQueriesContext(connection) as sent:
        Pair.objects.bulk_create(rows)
    assert "UNNEST" in sent[0]["sql"]
    assert list(Pair.objects.order_by("id").values_list("value", "holds")) == [
        (awkward, Event.of(False)),
        (RandomVariable.of(2.5), Event.of(False)),
        (None, Event.of(True)),
    ]
